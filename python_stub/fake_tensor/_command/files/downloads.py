"""Finds the complete new downloads in the caches of the Hugging Face Hub and of `torch.hub`.

A file there needs evidence: the library's own function returned it and it has not changed since,
or its name is the hash of its content.
"""

import hashlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._patching.functions import Function
from .. import journal

_latest = threading.local()


def caches() -> tuple[Path, Path]:
    """That of the Hub, and that of `torch.hub`."""

    def variable(name: str, default: Path) -> Path:
        return Path(os.path.expanduser(os.environ.get(name) or default)).resolve()

    home = variable("XDG_CACHE_HOME", Path("~/.cache"))
    hub = variable("HUGGINGFACE_HUB_CACHE", variable("HF_HOME", home / "huggingface") / "hub")
    return variable("HF_HUB_CACHE", hub), (variable("TORCH_HOME", home / "torch") / "hub").resolve()


def _stamp(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns}"


def _note(path: Path) -> None:
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            journal.note("downloaded", file.resolve(), _stamp(file))


def note_result(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """For a function that gives the path of a file or a folder that it may have downloaded."""
    result = original(*args, **kwargs)
    if journal.is_path(result):
        _note(Path(result))
    return result


def note_destination(original: Function, url: str, dst: Any, *args: Any, **kwargs: Any) -> None:
    """`torch.hub` takes a connection that breaks for the end of the file."""
    original(url, dst, *args, **kwargs)
    if not getattr(vars(_latest).pop("response", None), "length", 0):  # the bytes still to come
        _note(Path(dst).expanduser())


def note_response(original: Function, response: Any) -> None:
    _latest.response = response
    original(response)


def _is_named_by_hash(name: str, content: Path) -> bool:
    """The Hub names a large file by its SHA-256, and a small one as Git does."""
    if len(name) not in (40, 64):
        return False
    start = hashlib.sha1(b"blob %d\0" % content.stat().st_size) if len(name) == 40 else None
    with content.open("rb") as file:
        return hashlib.file_digest(file, lambda: start or hashlib.sha256()).hexdigest() == name


def _target(path: Path, content: Path) -> Path:
    return Path(os.path.normpath(path.parent / content.readlink()))


def complete(written: dict[Path, Path]) -> Iterator[dict[Path, Path]]:
    """Gives groups of paths with their contents, each group to be kept whole."""
    hub, torch_hub = caches()
    noted, made_up = journal.notes("downloaded"), journal.notes("not downloaded")
    new = {x: written[x] for x in written if not os.path.lexists(x) and x not in made_up}

    def is_noted(path: Path) -> bool:
        return new[path].is_file() and noted.get(path) == _stamp(new[path])

    groups: dict[Path, dict[Path, Path]] = {}
    for path in (path for path in new if path.is_relative_to(torch_hub) and is_noted(path)):
        groups.setdefault(torch_hub / path.relative_to(torch_hub).parts[0], {})[path] = new[path]
    # A repository's code is of no use in part.
    changed = [path for path in noted if path.is_relative_to(torch_hub) and path in new]
    changed = [path for path in changed if not is_noted(path)]
    for top, group in groups.items():
        if top.name == "checkpoints" or not any(path.is_relative_to(top) for path in changed):
            yield group

    # In a repository's folder, `snapshots` has links to `blobs`, and `refs` names snapshots.
    inside = {x: x.relative_to(hub).parts for x in new if x.is_relative_to(hub) and x != hub}
    for repository in {parts[0] for parts in inside.values()}:
        own = {x: parts[1] for x, parts in inside.items() if parts[0] == repository and parts[1:]}
        group = {}
        for path in (path for path, kind in own.items() if kind == "blobs"):
            # A blob may be a link into a store that all repositories share.
            file = _target(path, new[path]) if new[path].is_symlink() else path
            if file in new and new[file].is_file():
                if is_noted(file) or _is_named_by_hash(path.name, new[file]):
                    group[path] = new[file]
        for path in (x for x, kind in own.items() if kind == "snapshots" and new[x].is_symlink()):
            blob = _target(path, new[path])
            if blob.parent == hub / repository / "blobs" and (blob in group or blob.exists()):
                group[path] = new[path]
        snapshots = {inside[path][2] for path in group if own[path] == "snapshots"}
        for path in (x for x, kind in own.items() if kind == "refs" and new[x].is_file()):
            if new[path].read_text(errors="replace") in snapshots:
                group[path] = new[path]
        yield group
