"""What the processes of one run tell each other, through a folder that stays real."""

import json
import os
from pathlib import Path
from typing import Any

folder = Path()
"""Set as a run begins."""


def is_path(thing: object) -> bool:
    return isinstance(thing, str | bytes | os.PathLike)


def real_path(path: Any) -> Path:
    """With the links in its folders resolved, as the view names it."""
    whole = Path(os.path.abspath(os.fsdecode(path)))
    return whole.parent.resolve() / whole.name


def note(kind: str, path: Any, detail: str = "") -> None:
    with open(folder / kind, "a") as file:
        file.write(json.dumps([str(real_path(path)), detail]) + "\n")


def notes(kind: str) -> dict[Path, str]:
    lines = (folder / kind).read_text().splitlines() if (folder / kind).exists() else []
    return {Path(path): detail for path, detail in map(json.loads, lines)}


def post(name: str, content: bytes) -> None:
    """Another process sees all of it or nothing."""
    draft = folder / f"draft-{os.getpid()}-{name}"
    draft.write_bytes(content)
    draft.replace(folder / name)
