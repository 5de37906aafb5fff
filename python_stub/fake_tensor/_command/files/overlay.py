"""Gives this process and its children a copy-on-write overlay of all files, from the kernel.

An overlay cannot span mount points, so the process gets a new root with one overlay for each folder
that has none beneath it. A folder on the way to a mount point is rebuilt from its entries.
"""

import contextlib
import ctypes
import errno
import glob
import os
import re
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from .. import journal
from . import compile_cache, places
from .kernel import call
from .protection import Change, Protection, replace_by_copy
from .system_calls import Access, Use, resolve

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000
_MOUNT_SETATTR, _AT_RECURSIVE, _DETACH = 442, 0x8000, 2
# In a rebuilt folder, a larger file is read-only.
_LARGEST_COPIED = 2**20
_has_user_namespace = False


def _mount(source: object, target: object, flags: int, kind: str = "", options: str = "") -> None:
    texts = [os.fsencode(str(text)) for text in (source, target, kind, options)]
    call("mount", *texts[:3], flags, texts[3], about=f"mount {source}")


def _unshare() -> bool:
    """Gives whether it is in a user namespace, which has only this user and their first group."""
    global _has_user_namespace
    user, group = os.geteuid(), os.getegid()
    try:
        call("unshare", _NEW_MOUNTS)
        return _has_user_namespace
    except PermissionError:
        call("unshare", _NEW_USERS | _NEW_MOUNTS)
    _has_user_namespace = True
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    return True


def _folders_above_mounts() -> set[Path]:
    lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    points = (re.sub(rb"\\(\d{3})", lambda m: bytes([int(m[1], 8)]), x.split()[4]) for x in lines)
    return {above for point in points for above in Path(os.fsdecode(point)).parents}


def _bound_sockets() -> Iterator[str]:
    """The kernel lists a name as it was given, which may be relative to any process's folder."""
    starts = set()
    for link in glob.glob("/proc/*/cwd"):
        with contextlib.suppress(OSError):
            starts.add(os.readlink(link))
    with contextlib.suppress(OSError):
        rows = [x.split(None, 7) for x in Path("/proc/net/unix").read_bytes().splitlines()[1:]]
        for name in {os.fsdecode(row[7]) for row in rows if len(row) == 8}:
            yield from {os.path.join(start, name) for start in starts}


class Overlay(Protection):
    """Its `folder` holds what was written, which the command reads afterwards."""

    can_be_left = False

    def __init__(self, folder: Path, own_places: list[Path], named: list[Path]) -> None:
        """All that lies under `own_places` can be written, and the folders that are `named`."""
        self._folder = folder
        self._places = own_places
        self._named = named
        self._root = folder / "root"
        self._layers = 0

    def enter(self, program: list[str]) -> list[str]:
        here = Path.cwd()
        listed = dict(places.walk([*self._places, Path("/run")]))
        # The kernel cannot copy a folder of an owner or a group that the namespace lacks, and it
        # must copy all those above a changed file. So each layer begins with folders of our own.
        folders = {*self._places, *self._named, *listed}
        folders |= {
            Path(x) for xs in listed.values() for x in xs if x.is_dir(follow_symlinks=False)
        }
        writable = {folder for folder in folders if os.access(folder, os.W_OK)}
        special = {x.path for xs in listed.values() for x in xs if not (x.is_file() or x.is_dir())}
        channels = {Path(os.path.realpath(x)) for x in (*special, *_bound_sockets())}
        self.is_supervised = _unshare()
        self._writable = writable if self.is_supervised else set()
        _mount("none", "/", _RECURSIVE | _PRIVATE)
        self._rebuilt = _folders_above_mounts()
        self._root.mkdir(parents=True)
        self._cover(Path("/"))
        if os.path.isdir("/dev/shm") and not os.path.islink("/dev/shm"):
            self._overlay(Path("/dev/shm"), Path("/dev/shm"))
        # Through an overlay, a socket or a named pipe is another one, at which nobody listens.
        for path in channels:
            with contextlib.suppress(OSError):
                if path.is_socket() or path.is_fifo():
                    self._read_only(path)
        for real in (journal.folder, compile_cache.folder):
            self._inside(real).mkdir(parents=True, exist_ok=True)
            _mount(real, self._inside(real), _BIND)
        if here in writable and not os.access(self._inside(here), os.W_OK):
            raise OSError(errno.EROFS, "its file system takes no overlay", str(here))
        self._outside = (os.open("/", os.O_PATH), here) if self.can_be_left else None
        os.chroot(self._root)
        os.chdir(here)
        return program

    def leave(self) -> None:
        assert self._outside is not None
        root, here = self._outside
        os.fchdir(root)
        os.close(root)
        os.chroot(".")
        os.chdir(here)
        call("umount2", os.fsencode(self._root), _DETACH)

    def before(self, access: Access) -> None:
        """Copies a file that the kernel cannot, for its owner or its group."""
        if access.use in (Use.LIST, Use.CREATE, Use.REMOVE):
            return
        with contextlib.suppress(OSError):  # the call itself then says what is wrong
            path = resolve(access, lambda link, _is_last: os.readlink(link))
            try:
                if stat.S_ISREG(os.lstat(path).st_mode):
                    os.close(os.open(path, os.O_WRONLY))
            except OSError as error:
                if error.errno == errno.EOVERFLOW or access.use is Use.MOVE:
                    replace_by_copy(path, path, access.use is Use.REWRITE, os.path.dirname(path))

    def _inside(self, path: Path) -> Path:
        return self._root / path.relative_to("/")

    def _overlay(self, path: Path, lower: Path) -> None:
        self._layers += 1
        layer = self._folder / str(self._layers)
        (layer / "work").mkdir(parents=True)
        (layer / "upper").mkdir()
        for own in self._writable if path == lower else ():
            if own.is_relative_to(path):
                (layer / "upper" / own.relative_to(path)).mkdir(parents=True, exist_ok=True)
        # By descriptor, since the options have no way to quote a path.
        folders = [os.open(each, os.O_PATH) for each in (lower, layer / "upper", layer / "work")]
        try:
            options = "lowerdir={0}{1},upperdir={0}{2},workdir={0}{3},userxattr"
            options = options.format("/proc/self/fd/", *folders)
            _mount("overlay", self._inside(path), 0, "overlay", options)
        finally:
            for descriptor in folders:
                os.close(descriptor)
        (layer / "covers").symlink_to(path)

    def _read_only(self, path: Path) -> None:
        _mount(path, self._inside(path), _BIND | _RECURSIVE)
        read_only = (ctypes.c_uint64 * 4)(1)
        target = os.fsencode(self._inside(path))
        call("syscall", _MOUNT_SETATTR, -1, target, _AT_RECURSIVE, read_only, 32, about=path)

    def _cover(self, path: Path) -> None:
        if str(path) in places.NOT_FILES:
            return _mount(path, self._inside(path), _BIND | _RECURSIVE)
        if path in self._rebuilt and os.access(path, os.R_OK | os.X_OK):
            for entry in self._rebuild(path):
                self._cover(entry)
            return None
        try:
            self._overlay(path, path)
        except OSError:
            self._read_only(path)

    def _rebuild(self, path: Path) -> list[Path]:
        """Gives the entries that are still to be mounted."""
        copy = self._folder / f"copy-{self._layers}"
        copy.mkdir()
        pending = []
        for entry in path.iterdir():
            with contextlib.suppress(OSError):  # the file has vanished, or is not ours to read
                status = entry.lstat()
                is_small = stat.S_ISREG(status.st_mode) and status.st_size <= _LARGEST_COPIED
                if is_small or entry.is_symlink():
                    shutil.copy2(entry, copy / entry.name, follow_symlinks=False)
                else:
                    (copy / entry.name).mkdir() if entry.is_dir() else (copy / entry.name).touch()
                    pending.append(entry)
        self._overlay(path, copy)
        return pending

    def changes(self) -> Iterator[Change]:
        for link in sorted(self._folder.glob("*/covers")):
            yield from _changes_in(link.with_name("upper"), link.readlink())


def _changes_in(upper: Path, real: Path, hides: bool = False) -> Iterator[Change]:
    """A folder that was removed and made again `hides` all of the real one."""
    hides = hides or "user.overlay.opaque" in os.listxattr(upper)
    names = set(os.listdir(upper))
    if hides and real.is_dir():
        yield from ((old, None) for old in sorted(real.iterdir()) if old.name not in names)
    for name in sorted(names):
        mode = (upper / name).lstat().st_mode
        if stat.S_ISDIR(mode):
            (upper / name).chmod(mode | 0o700)
            if not (real / name).is_dir():
                yield real / name, upper / name
            yield from _changes_in(upper / name, real / name, hides)
        elif stat.S_ISCHR(mode):
            yield real / name, None
        elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
            yield real / name, upper / name
