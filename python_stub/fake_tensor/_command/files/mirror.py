"""Where the kernel gives no overlay, the script works in a private mirror of the file system.

Landlock makes the real files read-only. The mirror begins as stand-ins: symbolic links to the real
files and folders. Before a system call changes something, the stand-ins on its way are replaced,
a file by its copy and a folder by a folder of stand-ins. So is what the script lists or inspects,
and in advance its own places, so that they look as they really do.
"""

import contextlib
import errno
import json
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from .. import journal
from . import compile_cache, landlock, places
from .kernel import call
from .protection import Change, Protection, replace_by_copy
from .system_calls import Access, Use, resolve

_STAND_IN = "/./"  # how the target of a stand-in begins, wherever the script has moved it
_BYTES_COPIED_TO_BE_SEEN = 256 * 2**20  # in advance, and as many again while the script runs
_BLOCK = 4096
_SHARED_MEMORY = Path("/dev/shm")
_AT_FDCWD, _EXCHANGE = -100, 2


def _real_behind(path: str | Path) -> str | None:
    """None unless it is a stand-in."""
    target = os.readlink(path) if os.path.islink(path) else ""
    return target[2:] if target.startswith(_STAND_IN) else None


def _stamp(path: str | Path) -> tuple[int, ...]:
    status = os.lstat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Mirror(Protection):
    is_supervised = hears_of_looks = needs_supervision = True

    def __init__(self, folder: Path, own_places: list[Path], named: list[Path]) -> None:
        """`own_places` are prepared with what lies under them, and the `named` folders alone."""
        self._folder = folder
        self._places = own_places
        self._named = named
        self.prefix = str(folder / "m")  # short, since the path of a socket has 108 bytes at most
        self._copies: dict[str, tuple[int, ...]] = {}
        self._room = _BYTES_COPIED_TO_BE_SEEN
        self._shared_memory: set[Path] = set()

    def build(self) -> None:
        landlock.version()
        self._started = time.time()
        os.mkdir(self.prefix)
        (self._folder / "copies").touch()
        self._fill(self.prefix, "/")
        files = []
        for place in (*self._places, *self._named):
            self._reach(place)
        for folder, entries in places.walk(self._places):
            if not folder.is_relative_to(self._folder.parent.parent):
                self._reach(folder)
                for entry in (x for x in entries if x.is_file(follow_symlinks=False)):
                    with contextlib.suppress(OSError):
                        files.append((entry.stat().st_size, self.prefix + entry.path))
        for _, path in sorted(files):
            self._show(path)
        self._room = _BYTES_COPIED_TO_BE_SEEN

    def _show(self, path: str) -> None:
        """Makes a stand-in look as the real one does, unless there is no more room for copies."""
        with contextlib.suppress(OSError):  # the file has vanished, or is not ours to read
            if os.path.isdir(path):
                self._replace(path)
            elif _real_behind(path) and (size := os.path.getsize(path)) <= self._room:
                self._room -= max(size, _BLOCK)
                self._replace(path)
                # In a file, since the supervisor is another process than the command.
                with open(self._folder / "copies", "a") as copies:
                    print(json.dumps([path, _stamp(path)]), file=copies)

    def _add(self, path: str, real: str) -> None:
        if not os.path.islink(real):
            return os.symlink(real if real in places.NOT_FILES else "/." + real, path)
        target = os.readlink(real)
        os.symlink(self.prefix * target.startswith("/") + target, path)

    def _fill(self, folder: str, real: str) -> None:
        for name in os.listdir(real):
            with contextlib.suppress(FileNotFoundError):
                self._add(os.path.join(folder, name), os.path.join(real, name))

    def _replace(self, path: str, is_emptied: bool = False) -> bool:
        """False unless it is a stand-in for a file or a folder."""
        real = _real_behind(path)
        if real is not None and os.path.isfile(real):
            replace_by_copy(path, real, is_emptied, self._folder)
        elif real is not None and os.path.isdir(real):
            draft = tempfile.mkdtemp(dir=self._folder)
            self._fill(draft, real)
            os.chmod(draft, os.stat(real).st_mode | 0o700)
            call(
                "renameat2", _AT_FDCWD, os.fsencode(draft), _AT_FDCWD, os.fsencode(path), _EXCHANGE
            )
            os.remove(draft)
        else:
            return False
        return True

    def _reach(self, folder: Path) -> None:
        """Gives the mirror this folder. One above it may be a folder that cannot be listed."""
        path = f"{self.prefix}{folder}"
        if folder == folder.parent or os.path.realpath(path) == path and os.path.isdir(path):
            return
        self._reach(folder.parent)
        with contextlib.suppress(FileExistsError):
            self._add(path, str(folder))
        try:
            self._replace(path)
        except PermissionError:
            os.remove(path)
        if os.path.islink(path):  # as /dev is, on the way to /dev/shm
            os.remove(path)
            os.mkdir(path)
            self._fill(path, str(folder))
        os.makedirs(path, exist_ok=True)

    def _translate(self, word: str) -> str:
        parts = places.split_path(word)
        return word if parts is None else self.prefix.join(parts)

    def enter(self, program: list[str]) -> list[str]:
        os.environ.update(HOME=os.path.expanduser("~"), TMPDIR=tempfile.gettempdir())
        for name, value in os.environ.items():
            if value.startswith("/") and not os.path.isfile(value):
                os.environ[name] = self._translate(value)
        tempfile.tempdir = None
        program = list(map(self._translate, program))
        os.chdir(self.prefix + os.getcwd())
        shared = [_SHARED_MEMORY] if _SHARED_MEMORY.is_dir() else []
        landlock.allow_changes_only_in(self._folder, compile_cache.folder, *shared)
        return program

    def before(self, access: Access) -> None:
        def read_link(link: str, is_last: bool) -> str | None:
            is_emptied = is_last and access.use is Use.REWRITE
            is_replaced = link.startswith(self.prefix) and self._replace(link, is_emptied)
            return None if is_replaced else os.readlink(link)

        path = resolve(access, read_link)
        if not Path(path).is_relative_to(self._folder):
            return self._check_real(Path(path), access.use)
        if access.use is Use.LIST and os.path.isdir(path):
            # A walk does not descend into a link, and would miss what lies behind it.
            for entry in (x for x in os.scandir(path) if x.is_symlink()):
                self._show(entry.path)
        elif access.use is Use.LOOK:
            self._show(path)
        elif access.use in (Use.MOVE, Use.DESCRIBE) or os.path.isdir(path):
            self._replace(path)

    def _check_real(self, path: Path, use: Use) -> None:
        """Landlock lets modes and times be changed, and cannot keep old shared memory from new."""
        exists = os.path.lexists(path)
        is_open = path.is_relative_to("/proc") or path.is_relative_to(compile_cache.folder)
        if is_open or use in (Use.LIST, Use.LOOK):
            return
        if path.is_relative_to(_SHARED_MEMORY) and path != _SHARED_MEMORY:
            top = Path(*path.parts[:4])
            if use in (Use.CREATE, Use.WRITE, Use.REWRITE) and not os.path.lexists(top):
                self._shared_memory.add(top)
                journal.note("shared memory", top)
            if top in self._shared_memory or not os.path.lexists(top):
                return
        elif use is Use.CREATE:
            if path.is_dir() or not path.parent.exists():
                return  # the call fails for that reason, as `makedirs` expects
        elif not exists:
            if use not in (Use.WRITE, Use.REWRITE) or not path.parent.exists() or " (" in path.name:
                return  # the last is a file with no name, which /proc calls "name (deleted)"
        elif use in (Use.WRITE, Use.REWRITE) and (not path.is_file() or _is_output(path)):
            return
        if os.access(path if exists and use is not Use.REMOVE else path.parent, os.W_OK):
            journal.note("refused", path)
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))

    def changes(self) -> Iterator[Change]:
        with open(self._folder / "copies") as copies:
            self._copies = {path: tuple(stamp) for path, stamp in map(json.loads, copies)}
        yield from self._changes_in(Path(self.prefix), Path("/"))
        # What the script left in shared memory is really there, and has to go.
        left = Path(tempfile.mkdtemp(dir=self._folder))
        for top in filter(os.path.lexists, journal.notes("shared memory")):
            shutil.move(top, left / top.name)
        yield from (x for x in self._changes_in(left, _SHARED_MEMORY) if x[1] is not None)

    def _changes_in(self, folder: Path, real: Path) -> Iterator[Change]:
        folder.chmod(0o700)
        names = set(os.listdir(folder))
        with contextlib.suppress(OSError):  # the real one is missing, or cannot be listed
            for old in sorted(real.iterdir()) if not real.is_symlink() else ():
                if old.name not in names and old.lstat().st_ctime < self._started:
                    yield old, None
        for name in sorted(names):
            path, own_place = folder / name, real / name
            if _real_behind(path) == str(own_place) or self._copies.get(str(path)) == _stamp(path):
                continue
            self._replace(str(path))  # a stand-in that was moved with its folder
            mode = path.lstat().st_mode
            if stat.S_ISDIR(mode):
                if not own_place.is_dir():
                    yield own_place, path
                yield from self._changes_in(path, own_place)
            elif stat.S_ISLNK(mode) and str(own_place) not in places.NOT_FILES:
                target = os.readlink(path).removeprefix(self.prefix)
                path.unlink()
                path.symlink_to(target)
                yield own_place, path
            elif stat.S_ISREG(mode):
                yield own_place, path

    def refusals(self) -> list[str]:
        paths = list(journal.notes("refused"))
        others = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
        return [f"the script was refused a change to {path}{others}" for path in paths[-1:]]

    def notes(self) -> list[str]:
        return ["the kernel gave no overlay, so the script worked in a mirror of the files"]


def _is_output(path: Path) -> bool:
    """Whether the user has sent the command's output to this file."""
    return any(os.path.samestat(os.stat(path), os.fstat(stream)) for stream in (1, 2))
