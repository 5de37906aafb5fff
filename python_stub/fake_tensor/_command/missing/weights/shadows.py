"""Where placeholder files lie: in the run's own folder, under the path of the file that is missing.

That place is the path's shadow. The processes of a run share it, and it ends with the run.
"""

import contextlib
import filecmp
import os
import secrets
from pathlib import Path

from ... import journal, unseen
from . import formats


def root() -> Path:
    return journal.folder.resolve() / "weights"


def of(path: Path) -> Path:
    whole = journal.real_path(path)
    return whole if whole.is_relative_to(root()) else root() / whole.relative_to("/")


def write(path: Path, content: bytes) -> Path:
    """Another process sees all of the file or none. A link is replaced, and never followed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = root() / f"draft-{secrets.token_hex(8)}"
    draft.write_bytes(content)
    return draft.replace(path)


def note(checkpoint: object, source: str) -> None:
    cause = (
        f"the weights of {checkpoint} are placeholders (--no-weights), with shapes from {source}"
    )
    unseen.add("substitute", "fits", cause)


def _header_if_cut(path: Path) -> formats.Header | None:
    """The header of a safetensors file that ends before its data does."""
    with path.open("rb") as file, contextlib.suppress(ValueError):
        header = formats.read_header(file)
        if path.stat().st_size < file.tell() + formats.data_bytes(header):
            return header
    return None


def find(path: Path) -> Path | None:
    """The file itself if it is on disk, or else a placeholder file with its true shapes."""
    shadow = of(path)
    is_made_up = shadow.is_file() and not shadow.is_symlink() and not formats.is_pointer(shadow)
    if path.is_file() and not formats.is_pointer(path):
        if path.suffix == ".safetensors" and (header := _header_if_cut(path)):
            write(shadow, formats.safetensors_file(header))
        elif not (is_made_up and filecmp.cmp(path, shadow, shallow=False)):
            return path
    elif not is_made_up:
        return None
    if not path.is_relative_to(root()):
        note(path.parent.absolute(), "their headers")
    return shadow


def link(target: Path, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        path.symlink_to(target.absolute())


def with_real_files(folder: Path) -> Path:
    """The folder's shadow, with links to its files. A linked folder could be written through."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for name in names:
            link(Path(parent, name), of(Path(parent, name)))
    return of(folder)
