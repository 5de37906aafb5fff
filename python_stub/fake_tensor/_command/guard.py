"""Where the kernel gives no view: refuses this process the writes that would harm a file.

It hears of Python's own calls and of PyTorch's saves. New files are written for real, and the
journal names them so that they can be dropped afterwards.
"""

import errno
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import changes, journal

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_CREAT
# For each audit event, where its changed paths and their folders' descriptors stand.
_PLACES: dict[str, list[tuple[int, int | None]]] = {
    "open": [(0, None)],
    "fake_tensor.save": [(0, None)],
    "os.truncate": [(0, None)],
    "os.mkdir": [(0, 2)],
    "os.remove": [(0, 1)],
    "os.rmdir": [(0, 1)],
    "os.rename": [(0, 2), (1, 3)],
    "os.link": [(1, 3)],
    "os.symlink": [(1, 2)],
}


def _is_ours(path: Path) -> bool:
    created = journal.notes("created")
    return any(each in created for each in (path, *path.parents))


def _check(event: str, path: Path, keep: list[Path], source: Path | None) -> None:
    is_special = path.exists() and not (path.is_file() or path.is_dir())
    is_cache = changes.is_scratch(path) or path.is_relative_to("/proc")
    if is_special or is_cache or path.is_relative_to(journal.folder) or _is_ours(path):
        return
    if not os.path.lexists(path):
        return journal.note("created", path)
    is_kept = any(map(path.is_relative_to, keep)) and event != "os.remove" and source is None
    is_log = event == "open" and changes.is_log(path, path)
    is_new_log = source is not None and changes.is_log(path, source)
    if not (event == "os.mkdir" or is_log or is_new_log or (is_kept and event == "open")):
        reason = "fake-tensor has no copy-on-write view here, and will not change a real file"
        raise PermissionError(errno.EPERM, reason, str(path))


def install(keep: list[Path]) -> None:
    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _PLACES or (event == "open" and not arguments[2] & _WRITES):
            return
        source = None
        for position, beside in _PLACES[event]:
            path = arguments[position]
            if not journal.is_path(path):
                continue
            if beside is not None and arguments[beside] not in (None, -1):
                path = os.path.join(
                    os.readlink(f"/proc/self/fd/{arguments[beside]}"), os.fsdecode(path)
                )
            path = journal.real_path(path)
            _check(event, path.resolve() if beside is None else path, keep, source)
            source = path

    sys.addaudithook(hear)


def new_files() -> Iterator[tuple[Path, Path]]:
    """As the view gives its changes."""
    found: set[Path] = set()
    for path in journal.notes("created"):
        inside = [path, *path.rglob("*")] if path.is_dir() and not path.is_symlink() else [path]
        changes.new_folders.update(
            each for each in inside if each.is_dir() and not each.is_symlink()
        )
        found.update(each for each in inside if each.is_file() or each.is_symlink())
    return ((path, path) for path in sorted(found))


def remove(dropped: dict[Path, str]) -> None:
    for path in dropped:
        path.unlink(missing_ok=True)
    for folder in sorted(changes.new_folders, reverse=True):
        if folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
