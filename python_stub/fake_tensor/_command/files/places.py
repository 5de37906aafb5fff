"""The folders in which a script is expected to write, which the protections prepare in advance."""

import collections
import contextlib
import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path

NOT_FILES = ("/proc", "/sys", "/dev")
_MOST_ENTRIES = 10_000


def split_path(word: str) -> tuple[str, str] | None:
    """For a word such as "--out=/data/run", the part before its absolute path, and that path."""
    start, equals, path = ("", "", word) if word.startswith("/") else word.partition("=")
    top = "/".join(path.split("/")[:2])
    is_path = path.startswith("/") and ":" not in path and top not in ("/", *NOT_FILES)
    return (start + equals, path) if is_path and os.path.isdir(top) else None


def nearest_folder(path: str | Path) -> Path:
    """The folder itself, or the closest one above it that exists."""
    whole = Path(os.path.realpath(path))
    return next(each for each in (whole, *whole.parents) if os.path.isdir(each))


def named_by(program: list[str], others: list[Path]) -> list[Path]:
    """The current folder, that of the script, and those of absolute paths among its arguments."""
    arguments = [parts[1] for word in program if (parts := split_path(word))]
    # For a file that is still to be made in "/tmp", all that lies in "/tmp" is of no concern.
    existing = filter(os.path.exists, [program[0], *arguments, *map(str, others)])
    return list(dict.fromkeys([Path.cwd(), *map(nearest_folder, existing)]))


def walk(places: list[Path]) -> Iterator[tuple[Path, list[os.DirEntry[str]]]]:
    """Each folder under these, with its entries: the upper ones first, up to a bound for each."""
    seen = {Path(sys.prefix), *map(Path, NOT_FILES)}
    for place in places:
        room, queue = _MOST_ENTRIES, collections.deque([place])
        while queue and room > 0:
            if (folder := queue.popleft()) in seen:
                continue
            with contextlib.suppress(OSError), os.scandir(folder) as listing:
                entries = list(itertools.islice(listing, room + 1))
                if len(entries) <= room:
                    room -= len(entries)
                    seen.add(folder)
                    queue += (Path(x.path) for x in entries if x.is_dir(follow_symlinks=False))
                    yield folder, entries
