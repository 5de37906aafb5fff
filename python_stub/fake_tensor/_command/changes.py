"""The one rule for what a run wrote: logs, results and downloads are kept, and the rest dropped."""

import codecs
import filecmp
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from .._files.records import has_placeholders, whole_or_not_at_all
from . import journal

_WEIGHTS = {".bin", ".ckpt", ".distcp", ".pkl", ".pt", ".pt2", ".pth", ".safetensors"}
_LOGS = re.compile(r"\.(log|out|csv|tsv|jsonl)$|log|result|metric|hparams", re.IGNORECASE)
# Text without which the weights beside it cannot be loaded, or training resumed.
_COMPANIONS = re.compile(
    r"config|\.index\.json$|state\.json$|token|vocab|merges|template|^README\.md$|_to_fp32\.py$"
)
_POINTERS = re.compile(r"(latest|last|best)([-_](checkpoint|ckpt)\w*)?(\.txt)?")
_NUMBERED = re.compile(r".*(checkpoint|ckpt|step|epoch|iter)\D?\d+.*", re.IGNORECASE)
_SCRATCH = re.compile(r"__pycache__|torchinductor_.*|\.triton|__KMP_REGISTERED_LIB_.*")


def _is_text(path: Path) -> bool:
    if path.is_symlink() or not path.is_file() or _WEIGHTS.intersection(path.suffixes):
        return False
    with path.open("rb") as file:
        start = file.read(2**16)
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(start)
    return "\0" not in text and text.count("\ufffd") * 20 <= len(text)


def is_scratch(path: Path) -> bool:
    """Whether it is a compiler's cache or OpenMP's mark, which are not worth a mention."""
    return any(map(_SCRATCH.fullmatch, path.parts))


def _has_weights(names: Iterable[str]) -> bool:
    return any(_WEIGHTS.intersection(Path(name).suffixes) for name in names)


def is_log(path: Path, content: Path) -> bool:
    """Whether it is plain text, in place of plain text, that belongs to no checkpoint."""
    if not _is_text(content) or (os.path.lexists(path) and not _is_text(path)):
        return False
    outside = Path(os.path.relpath(path)).parts
    if _POINTERS.fullmatch(path.name) or any(x[0] == "." and x != ".." for x in outside):
        return False
    new_folders = [folder.name for folder in path.parents if _is_new(folder)]
    if any(map(_NUMBERED.fullmatch, new_folders)):
        return False
    folders = {folder for folder in (path.parent, content.parent) if folder.is_dir()}
    beside = [name for folder in folders for name in os.listdir(folder)]
    if not _has_weights(beside):
        return True
    if _NUMBERED.fullmatch(path.parent.name):
        return False
    if _LOGS.search(path.name):
        return True
    is_twin = _has_weights(name for name in beside if Path(name).stem == path.stem)
    return not (new_folders or is_twin or _COMPANIONS.search(path.name))


def _is_new(folder: Path) -> bool:
    return folder in new_folders or not folder.exists()


new_folders: set[Path] = set()
"""Those that exist only because of the run."""


def _download_caches() -> list[Path]:
    def variable(name: str, default: Path) -> Path:
        return Path(os.path.expanduser(os.environ.get(name) or default)).resolve()

    caches = variable("XDG_CACHE_HOME", Path("~/.cache"))
    hugging_face = variable("HF_HOME", caches / "huggingface")
    return [
        variable("HF_HUB_CACHE", hugging_face / "hub"),
        variable("HF_DATASETS_CACHE", hugging_face / "datasets"),
        variable("TORCH_HOME", caches / "torch") / "hub",
    ]


def _put(content: Path, path: Path) -> None:
    if content == path:
        return
    new_folders.update(folder for folder in path.parents if not folder.exists())
    path.parent.mkdir(parents=True, exist_ok=True)
    if content.is_symlink():
        path.unlink(missing_ok=True)
        return path.symlink_to(content.readlink())
    with whole_or_not_at_all(path) as draft:
        shutil.copyfile(content, draft)
    shutil.copymode(content, path)


class Changes:
    def __init__(self, keep: list[Path], keeps_logs: bool, started: float) -> None:
        self._keep = keep
        self._keeps_logs = keeps_logs
        self._started = started
        self._saves = journal.notes("saved")
        self._downloads = [*_download_caches(), *journal.notes("downloaded")]
        self.dropped: dict[Path, str] = {}
        """For each path that stays as it was, what would have been done to it."""
        self.kept: list[Path] = []

    def _why_dropped(self, path: Path, content: Path) -> str | None:
        existed = content != path and os.path.lexists(path)
        if existed and path.lstat().st_mtime > self._started:
            return "another program changed it meanwhile"
        if self._keeps_logs and any(map(path.is_relative_to, self._keep)):
            return "its values are unknown" if has_placeholders(content) else None
        # What `datasets` computes may rest on assumed values.
        is_made = path in self._saves or path.name.startswith("cache-") or has_placeholders(content)
        if not existed and not is_made and any(map(path.is_relative_to, self._downloads)):
            return None
        empties = existed and content.lstat().st_size == 0
        if self._keeps_logs and not empties and is_log(path, content):
            return None
        return self._saves.get(path, "write")

    def settle(self, changes: Iterable[tuple[Path, Path | None]]) -> None:
        for path, content in changes:
            if is_scratch(path):
                continue
            try:
                self._settle(path, content)
            except OSError as error:
                self.dropped[path] = f"write, which failed: {error.strerror}"

    def _settle(self, path: Path, content: Path | None) -> None:
        if content is None:
            self.dropped[path] = "remove"
        elif (
            content != path
            and path.is_file()
            and content.is_file()
            and filecmp.cmp(path, content, False)
        ):
            return
        elif why := self._why_dropped(path, content):
            self.dropped[path] = why
        else:
            _put(content, path)
            self.kept.append(path)
