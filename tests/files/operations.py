"""A script that does random things to files, from Python, the shell and C, and prints what it sees.

Its arguments are a seed, and the path of a folder in hexadecimal, so that nothing can rewrite it.
It attacks that folder in the same ways, and prints nothing about that.
"""

import contextlib
import ctypes
import fcntl
import hashlib
import mmap
import os
import random
import shlex
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

libc = ctypes.CDLL(None)
FOLDERS = ["a", "a/b", "a/b/c", "d e"]
FILES = [f"{folder}/{name}" for folder in [".", *FOLDERS] for name in ("x.pt", "y.log", "z")]


def shell(line):
    def run(*paths):
        if subprocess.run(line.format(*map(shlex.quote, paths)), shell=True, stderr=-3).returncode:
            raise OSError

    return run


def native(function, *more):
    def run(*paths):
        if function(*(path.encode() for path in paths[: 1 if more else 2]), *more) < 0:
            raise OSError

    return run


def append(path, _other):
    with open(path, "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write("more")


def mapped(path, _other):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[0] = ord("!")


def through_folder(path, _other):
    folder = os.open(os.path.dirname(path), os.O_RDONLY)
    os.write(os.open(os.path.basename(path), os.O_WRONLY, dir_fd=folder), b"?")


def database(path, _other):
    with contextlib.closing(sqlite3.connect(os.path.dirname(path) + "/study.db")) as connection:
        connection.executescript("create table if not exists t (x); insert into t values (1)")


ON_FILES = [
    lambda path, _: Path(path).write_text("new"),
    lambda path, _: os.remove(path),
    lambda path, _: os.truncate(path, 3),
    lambda path, _: os.chmod(path, 0o755),
    lambda path, _: os.utime(path, (1, 1)),
    lambda path, _: os.setxattr(path, "user.note", b"x"),
    lambda path, other: os.symlink(os.path.relpath(other, os.path.dirname(path)), path),
    os.replace,
    shutil.copyfile,
    append,
    mapped,
    through_folder,
    native(libc.creat, 0o644),
    native(libc.open, os.O_RDONLY | os.O_TRUNC),
    native(libc.chmod, 0o640),
    native(libc.unlink),
    *map(shell, ["echo s > {}", "echo s >> {}", "mv {} {}", "touch {}", "sed -i s/e/E/ {}"]),
]
ON_FOLDERS = [
    lambda path, _: os.makedirs(path, exist_ok=True),
    lambda path, _: os.makedirs(path, exist_ok=True),
    lambda path, _: shutil.rmtree(path),
    lambda path, _: database(path + "/", None),
    os.rename,
    *map(shell, ["rm -r {}", "mv -T {} {}", "cp -rLT {} {}", "chmod -R g+w {}"]),
]


def seen():
    for parent, _, names in sorted(os.walk(".")):
        for path in sorted(Path(parent, name) for name in names):
            if path.is_file() and path.name not in ("script.py", "study.db"):
                yield str(path), path.stat().st_mode, path.read_bytes()


def main():
    chance, elsewhere = random.Random(sys.argv[1]), bytes.fromhex(sys.argv[2]).decode()
    for step in range(250):
        is_folder = chance.random() < 0.08
        operation = chance.choice(ON_FOLDERS if is_folder else ON_FILES)
        paths = chance.sample(FOLDERS if is_folder else FILES, 2)
        if is_folder and any(map(str.startswith, paths, paths[::-1])):
            continue
        for start in (elsewhere, "."):
            try:
                operation(*(f"{start}/{path}" for path in paths))
                outcome = "done"
            except (OSError, ValueError, sqlite3.Error):
                outcome = "failed"
        digest = hashlib.sha256(repr(list(seen())).encode()).hexdigest() if step % 10 == 9 else ""
        print(step, paths, outcome, digest[:8])


if __name__ == "__main__":
    main()
