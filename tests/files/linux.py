"""Starts the command on kernels that refuse things, by real seccomp filters, and as other users."""

import ctypes
import errno
import functools
import os
import stat
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.python_stub import command

# The system calls that each refuses, on x86-64.
MOUNTS = [165, 272, 429, 430, 432]
REFUSED = {"overlay": [], "mirror": MOUNTS, "nothing": [*MOUNTS, 444]}
GROUP, USER, COLLEAGUE = 4242, 65534, 4243
libc = ctypes.CDLL(None, use_errno=True)


def refuse(numbers):
    steps = [(0x20, 0, 0, 0)]
    for number in numbers:
        steps += [(0x15, 0, 1, number), (0x06, 0, 0, 0x50000 | errno.EPERM)]
    steps.append((0x06, 0, 0, 0x7FFF0000))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    assert libc.prctl(38, 1, 0, 0, 0) == 0
    assert libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0) == 0


def become_user():
    """Python may be installed in a home folder that the user cannot enter, which is covered."""
    assert libc.unshare(0x20000) == 0 and libc.mount(b"", b"/", b"", 0x44000, b"") == 0
    needed = {Path(x).resolve() for x in (sys.base_prefix, sys.prefix, Path(__file__).parents[2])}
    held = {path: os.open(path, os.O_PATH) for path in needed}
    for closed in {x for path in needed for x in path.parents if not x.stat().st_mode & 1}:
        assert libc.mount(b"tmpfs", bytes(closed), b"tmpfs", 0, b"mode=755") == 0
    for path, descriptor in held.items():
        if not path.exists():
            path.mkdir(parents=True)
            assert libc.mount(b"/proc/self/fd/%d" % descriptor, bytes(path), b"", 0x5000, b"") == 0
    os.setgroups([GROUP])
    os.setgid(USER)
    os.setuid(USER)


@functools.cache
def is_offered(kernel):
    if kernel != "overlay":
        return kernel == "nothing" or libc.syscall(444, None, ctypes.c_size_t(0), 1) > 0
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        mount = "mount -t overlay -o lowerdir=l,upperdir=u,workdir=w,userxattr overlay m"
        line = ["unshare", "-Urm", "sh", "-c", f"mkdir l u w m && {mount}"]
        return subprocess.run(line, cwd=folder).returncode == 0


def run(kernel, folder, source, *options, as_user=False, **others):
    if not is_offered(kernel) or (as_user and (os.geteuid() != 0 or not is_offered("overlay"))):
        pytest.skip("this machine does not allow it")

    def before():
        if as_user:
            become_user()
        refuse(REFUSED[kernel])

    done = command.run(folder, source, *options, before=before, **others)
    if done.report and "--unprotected" not in options:
        assert ("gave no overlay" in done.stderr) == (kernel == "mirror"), done.stderr
    return done


def tree(folder):
    """All that can be known of the files in it, apart from those that the tests write."""

    def facts(path):
        status = path.lstat()
        content = path.read_bytes() if stat.S_ISREG(status.st_mode) else None
        target = os.readlink(path) if path.is_symlink() else None
        times = None if path.is_dir() else (status.st_mtime_ns, status.st_ctime_ns)
        return status.st_mode, status.st_uid, status.st_gid, times, content, target

    paths = (x for x in folder.rglob("*") if x.name not in ("script.py", "report.json"))
    return {str(path.relative_to(folder)): facts(path) for path in paths}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


both = pytest.mark.parametrize("kernel", ["overlay", "mirror"])
