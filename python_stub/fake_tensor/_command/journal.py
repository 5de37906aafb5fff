"""What the processes of one run tell each other, through a folder that stays real."""

import argparse
import json
import os
import pickle
from pathlib import Path
from typing import Any

folder = Path()
"""Set as a run begins."""
prefix = ""
"""What stands in front of each real path that the script sees. The command sets it to read."""


def is_path(thing: object) -> bool:
    return isinstance(thing, str | bytes | os.PathLike)


def real_path(path: Any) -> Path:
    """With the links in its folders resolved, as the list of changes names it."""
    whole = Path(os.path.abspath(os.fsdecode(path)))
    return whole.parent.resolve() / whole.name


def append(name: str, row: object) -> None:
    with open(folder / name, "a") as file:
        file.write(json.dumps(row) + "\n")


def note(kind: str, path: Any, detail: str = "") -> None:
    append(kind, [str(real_path(path)), detail])


def read(name: str) -> list[Any]:
    """The JSON on each line of that file, with real paths."""
    text = (folder / name).read_text() if (folder / name).exists() else ""
    return [json.loads(line) for line in text.replace(json.dumps(prefix)[1:-1], "").splitlines()]


def options() -> argparse.Namespace:
    return pickle.loads((folder / "options").read_bytes())


def notes(kind: str) -> dict[Path, str]:
    """Each path with the first thing that was noted of it."""
    return {Path(path): detail for path, detail in reversed(read(kind))}


def post(name: str, content: bytes) -> None:
    """Another process sees all of it or nothing."""
    draft = folder / f"draft-{os.getpid()}-{name}"
    draft.write_bytes(content)
    draft.replace(folder / name)
