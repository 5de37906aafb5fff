"""Lets a supervising process act just before a script's system call changes a file.

The kernel stops the caller and tells the supervisor (seccomp's user notification), so native code
and child processes are seen like Python's own calls.
"""

import contextlib
import ctypes
import enum
import errno
import fcntl
import os
import platform
import select
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .kernel import call
from .processors import PROCESSORS


class Use(enum.Enum):
    LIST = "lists or enters a folder"
    LOOK = "asks what a name is, without following it if it is a link"
    CREATE = "makes a name, or puts another file in its place"
    REMOVE = "removes a name"
    MOVE = "renames a file, or makes a hard link to it"
    WRITE = "opens a file to write to it"
    REWRITE = "opens a file to write to it, and empties it"
    DESCRIBE = "changes a file's mode, owner, times or attributes"


class Access(NamedTuple):
    use: Use
    path: str
    """Absolute, with its links unresolved."""
    follows: bool
    """Whether a link at the end of the path is followed."""
    process: int


class _Path(NamedTuple):
    """A path among a call's arguments. The numbers are positions."""

    use: Use
    folder: int | None
    """The descriptor that a relative path starts from, if it is not the current folder."""
    text: int | None
    flags: int | None = None
    follows: bool = True


LIST, LOOK, CREATE, REMOVE, MOVE, WRITE, REWRITE, DESCRIBE = Use
_CALLS = {
    "chdir": [_Path(LIST, None, 0)],
    "getdents getdents64": [_Path(LIST, 0, None)],
    "lstat readlink": [_Path(LOOK, None, 0, follows=False)],
    "readlinkat": [_Path(LOOK, 0, 1, follows=False)],
    "newfstatat": [_Path(LOOK, 0, 1, 3)],
    "statx": [_Path(LOOK, 0, 1, 2)],
    "open": [_Path(WRITE, None, 0, 1)],
    "openat openat2": [_Path(WRITE, 0, 1, 2)],
    "truncate": [_Path(WRITE, None, 0)],
    "creat": [_Path(REWRITE, None, 0)],
    "mkdir mknod": [_Path(CREATE, None, 0)],
    "mkdirat mknodat": [_Path(CREATE, 0, 1)],
    "symlink": [_Path(CREATE, None, 1)],
    "symlinkat": [_Path(CREATE, 1, 2)],
    "rmdir unlink": [_Path(REMOVE, None, 0)],
    "unlinkat": [_Path(REMOVE, 0, 1)],
    "rename link": [_Path(MOVE, None, 0), _Path(CREATE, None, 1)],
    "renameat renameat2 linkat": [_Path(MOVE, 0, 1), _Path(CREATE, 2, 3)],
    "chmod chown utime utimes setxattr removexattr": [_Path(DESCRIBE, None, 0)],
    "lchown lsetxattr lremovexattr": [_Path(DESCRIBE, None, 0, follows=False)],
    "fchmod fchown fsetxattr fremovexattr": [_Path(DESCRIBE, 0, None)],
    "futimesat fchmodat": [_Path(DESCRIBE, 0, 1)],
    "setxattrat removexattrat": [_Path(DESCRIBE, 0, 1, 2)],
    "utimensat fchmodat2": [_Path(DESCRIBE, 0, 1, 3)],
    "fchownat file_setattr": [_Path(DESCRIBE, 0, 1, 4)],
}
_ARCHITECTURE, _NUMBERS = PROCESSORS.get(platform.machine(), (0, {}))
_PATHS = {
    _NUMBERS[name]: paths
    for names, paths in _CALLS.items()
    for name in names.split()
    if name in _NUMBERS
}
_OPEN, _OPENAT, _OPENAT2, _SECCOMP = map(_NUMBERS.get, ("open", "openat", "openat2", "seccomp"))
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _PATH_MAX = -100, 0x100, 4096

_SET_FILTER, _NEW_LISTENER, _NOT_INTERRUPTED, _NO_NEW_PRIVILEGES = 1, 8, 32, 38
_RECEIVE, _SEND, _GO_ON = 0xC0502100, 0xC0182101, 1
_NOTICE = struct.Struct("QIIiIQ6Q")


def _filter(with_looks: bool) -> bytes:
    """A BPF program that stops the calls above, except one that only reads through any link."""
    load, if_equal, if_any_bit, give = 0x20, 0x15, 0x45, 0x06
    allow, stop = (give, 0, 0, 0x7FFF0000), (give, 0, 0, 0x7FC00000)
    steps = [(load, 0, 0, 4), (if_equal, 1, 0, _ARCHITECTURE), allow, (load, 0, 0, 0)]
    for number, (first, *_) in _PATHS.items():
        body = [stop]
        if (number in (_OPEN, _OPENAT) or first.use is LOOK) and first.flags is not None:
            bits = _AT_SYMLINK_NOFOLLOW if first.use is LOOK else _WRITING
            body = [(load, 0, 0, 16 + 8 * first.flags), (if_any_bit, 0, 1, bits), stop, allow]
        if with_looks or first.use is not LOOK:
            steps += [(if_equal, 0, len(body), number), *body]
    return b"".join(struct.pack("HBBI", *step) for step in [*steps, allow])


def report_calls(with_looks: bool) -> int:
    """From now on this process and its children wait for `supervise` on the descriptor given."""
    if not _NUMBERS:
        raise OSError(errno.ENOSYS, "the system calls of this processor are not known", "seccomp")
    code = ctypes.create_string_buffer(steps := _filter(with_looks))
    program = struct.pack("HP", len(steps) // 8, ctypes.addressof(code))
    call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    with contextlib.suppress(OSError):  # the second flag is from Linux 5.19
        return call("syscall", _SECCOMP, _SET_FILTER, _NEW_LISTENER | _NOT_INTERRUPTED, program)
    return call("syscall", _SECCOMP, _SET_FILTER, _NEW_LISTENER, program, about="seccomp")


def _read(process: int, address: int, size: int) -> bytes:
    with open(f"/proc/{process}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)


def _accesses(process: int, number: int, arguments: list[int]) -> Iterator[Access]:
    for use, folder, text, flags_at, follows in _PATHS[number]:
        flags = 0 if flags_at is None else arguments[flags_at]
        if number == _OPENAT2:
            flags = int.from_bytes(_read(process, flags, 8), "little")
        if use is WRITE and flags_at is not None:
            if not flags & _WRITING:
                continue
            is_new = flags & os.O_CREAT and flags & os.O_EXCL
            use = CREATE if is_new else REWRITE if flags & os.O_TRUNC else WRITE
        elif flags & _AT_SYMLINK_NOFOLLOW:
            follows = False
        address = 0 if text is None else arguments[text]
        path = _read(process, address, _PATH_MAX).partition(b"\0")[0] if address else b""
        descriptor = _AT_FDCWD if folder is None else ctypes.c_int(arguments[folder]).value
        start = f"/proc/{process}/{'cwd' if descriptor == _AT_FDCWD else f'fd/{descriptor}'}"
        follows = not path or (follows and use not in (CREATE, REMOVE, MOVE))
        yield Access(use, os.path.join(start, os.fsdecode(path)), follows, process)


def resolve(access: Access, read_link: Callable[[str, bool], str | None]) -> str:
    """The path that the kernel will reach.

    `read_link` gets each link to follow, and whether it ends the path. It gives the link's target,
    or None if it has put a file or a folder in the link's place.
    """
    here, names, links = "/", [x for x in reversed(access.path.split("/")) if x], 0
    while names:
        entry = os.path.normpath(os.path.join(here, names.pop()))
        if entry in ("/proc/self", "/proc/thread-self"):
            entry = f"/proc/{access.process}"
        is_followed = (names or access.follows) and os.path.islink(entry)
        target = read_link(entry, not names) if is_followed else None
        if target is None:
            here = entry
        elif (links := links + 1) > 40:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        else:
            names += (x for x in reversed(target.split("/")) if x)
            here = "/" if target.startswith("/") else here
    return here


def supervise(listener: int, before: Callable[[Access], None]) -> None:
    """Runs `before` for each path of each call. An `OSError` from it becomes the call's error."""
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    while not waiting.poll()[0][1] & select.POLLHUP:
        with contextlib.suppress(OSError):  # a signal has ended the caller's wait
            notice = bytearray(_NOTICE.size)
            fcntl.ioctl(listener, _RECEIVE, notice)
            identity, process, _, number, _, _, *arguments = _NOTICE.unpack(notice)
            failure = 0
            try:
                for access in _accesses(process, number, arguments):
                    before(access)
            except (OSError, OverflowError) as error:
                failure = getattr(error, "errno", None) or errno.EFAULT
            answer = struct.pack("QqiI", identity, 0, -failure, 0 if failure else _GO_ON)
            fcntl.ioctl(listener, _SEND, answer)
