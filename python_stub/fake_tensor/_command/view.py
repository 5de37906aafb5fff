"""Gives this process and its children a copy-on-write view of all files, from the kernel.

An overlay cannot span mount points, so the view is a new root with one overlay for each folder that
has none beneath it. A folder on the way to a mount point is rebuilt from its entries.
"""

import contextlib
import ctypes
import os
import re
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000
_MOUNT_SETATTR, _AT_RECURSIVE = 442, 0x8000
_NOT_FILES = ("/proc", "/sys", "/dev")
# In a rebuilt folder, a larger file is read-only.
_LARGEST_COPIED = 2**20

_libc = ctypes.CDLL(None, use_errno=True)


def _check(status: int, what: object) -> None:
    if status != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(what))


def _mount(source: object, target: object, flags: int, kind: str = "", options: str = "") -> None:
    texts = [os.fsencode(str(text)) for text in (source, target, kind, options)]
    _check(_libc.mount(*texts[:3], ctypes.c_ulong(flags), texts[3]), source)


def _unshare() -> None:
    user, group = os.geteuid(), os.getegid()
    if _libc.unshare(_NEW_MOUNTS) != 0:
        _check(_libc.unshare(_NEW_USERS | _NEW_MOUNTS), "unshare")
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _mount("none", "/", _RECURSIVE | _PRIVATE)


def _folders_above_mounts() -> set[Path]:
    lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    points = (re.sub(rb"\\(\d{3})", lambda m: bytes([int(m[1], 8)]), x.split()[4]) for x in lines)
    return {above for point in points for above in Path(os.fsdecode(point)).parents}


class View:
    """Its `folder` holds what was written, which the process that forked ours reads afterwards."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._root = folder / "root"
        self._layers = 0

    def enter(self, shared: Path) -> None:
        """Only `shared` stays real. Raises `OSError` where the kernel refuses."""
        here = Path.cwd()
        _unshare()
        self._rebuilt = _folders_above_mounts()
        self._root.mkdir(parents=True)
        self._cover(Path("/"), here)
        if os.path.isdir("/dev/shm") and not os.path.islink("/dev/shm"):
            self._overlay(Path("/dev/shm"), Path("/dev/shm"), here)
        self._inside(shared).mkdir(parents=True, exist_ok=True)
        _mount(shared, self._inside(shared), _BIND)
        if os.access(here, os.W_OK) and not os.access(self._inside(here), os.W_OK):
            raise OSError(f"the file system of {here} takes no overlay")
        os.chroot(self._root)
        os.chdir(here)

    def _inside(self, path: Path) -> Path:
        return self._root / path.relative_to("/")

    def _overlay(self, path: Path, lower: Path, here: Path) -> None:
        self._layers += 1
        layer = self._folder / str(self._layers)
        (layer / "work").mkdir(parents=True)
        (layer / "upper").mkdir()
        # The kernel could not copy a folder of another user, such as one above our own.
        for own in (here, Path(os.path.expanduser("~"))):
            if path == lower and own.is_relative_to(path) and own.is_dir():
                (layer / "upper" / own.relative_to(path)).mkdir(parents=True, exist_ok=True)
        # By descriptor, since the options have no way to quote a path.
        folders = [os.open(each, os.O_PATH) for each in (lower, layer / "upper", layer / "work")]
        try:
            options = "lowerdir={0}{1},upperdir={0}{2},workdir={0}{3},userxattr"
            _mount(
                "overlay",
                self._inside(path),
                0,
                "overlay",
                options.format("/proc/self/fd/", *folders),
            )
        finally:
            for descriptor in folders:
                os.close(descriptor)
        (layer / "covers").symlink_to(path)

    def _read_only(self, path: Path) -> None:
        _mount(path, self._inside(path), _BIND | _RECURSIVE)
        read_only = (ctypes.c_uint64 * 4)(1)
        arguments = (
            -1,
            os.fsencode(self._inside(path)),
            _AT_RECURSIVE,
            read_only,
            ctypes.c_size_t(32),
        )
        _check(_libc.syscall(_MOUNT_SETATTR, *arguments), path)

    def _cover(self, path: Path, here: Path) -> None:
        if str(path) in _NOT_FILES:
            return _mount(path, self._inside(path), _BIND | _RECURSIVE)
        if path in self._rebuilt and os.access(path, os.R_OK | os.X_OK):
            for entry in self._rebuild(path, here):
                self._cover(entry, here)
            return None
        try:
            self._overlay(path, path, here)
        except OSError:
            self._read_only(path)

    def _rebuild(self, path: Path, here: Path) -> list[Path]:
        """Gives the entries that are still to be mounted."""
        copy = self._folder / f"copy-{self._layers}"
        copy.mkdir()
        pending = []
        for entry in path.iterdir():
            with contextlib.suppress(OSError):  # it has vanished, or is not ours to read
                status = entry.lstat()
                is_small = stat.S_ISREG(status.st_mode) and status.st_size <= _LARGEST_COPIED
                if is_small or entry.is_symlink():
                    shutil.copy2(entry, copy / entry.name, follow_symlinks=False)
                else:
                    (copy / entry.name).mkdir() if entry.is_dir() else (copy / entry.name).touch()
                    pending.append(entry)
        self._overlay(path, copy, here)
        return pending

    def changes(self) -> Iterator[tuple[Path, Path | None]]:
        """Each path that was changed, with its new content. That is None if it was removed."""
        for link in sorted(self._folder.glob("*/covers")):
            yield from _changes_in(link.with_name("upper"), link.readlink())

    def remove(self) -> None:
        for work in self._folder.glob("*/work/work"):
            work.chmod(0o700)
        shutil.rmtree(self._folder, ignore_errors=True)


def _changes_in(upper: Path, real: Path, hides: bool = False) -> Iterator[tuple[Path, Path | None]]:
    """A folder that was removed and made again `hides` all of the real one."""
    hides = hides or "user.overlay.opaque" in os.listxattr(upper)
    names = set(os.listdir(upper))
    if hides and real.is_dir():
        yield from ((old, None) for old in sorted(real.iterdir()) if old.name not in names)
    for name in sorted(names):
        mode = (upper / name).lstat().st_mode
        if stat.S_ISDIR(mode):
            (upper / name).chmod(mode | 0o700)
            yield from _changes_in(upper / name, real / name, hides)
        elif stat.S_ISCHR(mode):
            yield real / name, None
        elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
            yield real / name, upper / name
