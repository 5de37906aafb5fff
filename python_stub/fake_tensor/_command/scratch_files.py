"""Which files are checkpoints, and the scratch files that a script gets in their place."""

import builtins
import os
import stat
import tempfile
from pathlib import Path
from typing import Any

_SUFFIXES = {".ckpt", ".distcp", ".pt", ".pt2", ".pth", ".safetensors"}
# Text without which the weights beside it cannot be loaded, or training resumed.
_COMPANIONS = {"config.json", "trainer_state.json"}
_CACHE_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME", "XDG_CACHE_HOME")

# Taken before they are replaced.
real_open = builtins.open
real_listdir = os.listdir
real_stat = os.stat


def is_path(thing: object) -> bool:
    return isinstance(thing, str | bytes | os.PathLike)


def _has_suffix(path: str) -> bool:
    return not _SUFFIXES.isdisjoint(Path(path).suffixes)


def _has_content(path: str) -> bool:
    try:
        status = real_stat(path)
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and status.st_size > 0


class ScratchFiles:
    def __init__(self) -> None:
        self.folder = os.path.realpath(tempfile.mkdtemp(prefix="fake-tensor-"))
        self.skipped: dict[str, str] = {}
        """For each path that was left alone, the first thing that would have been done to it."""
        self._paths: dict[str, str] = {}
        self._created: set[str] = set()
        # Downloads are real data, and worth keeping.
        caches = [os.environ.get(name) for name in _CACHE_VARIABLES]
        caches += [os.path.expanduser(f"~/.cache/{name}") for name in ("huggingface", "torch")]
        self._caches = tuple(os.path.abspath(path) + os.sep for path in caches if path)

    @staticmethod
    def key(path: Any) -> str:
        return os.path.abspath(os.fsdecode(path))

    def is_scratch(self, path: Any) -> bool:
        return self.key(path).startswith(self.folder + os.sep)

    def has(self, path: Any) -> bool:
        return bool(self._paths) and is_path(path) and self.key(path) in self._paths

    def for_reading(self, path: Any) -> Any:
        return self._paths[self.key(path)] if self.has(path) else path

    def for_writing(self, path: Any, action: str) -> Any:
        if not is_path(path) or self.is_scratch(path):
            return path
        key = self.key(path)
        real_stat(os.path.dirname(key))  # a missing folder fails, as it would for real
        self.skip(key, action)
        if key not in self._paths:
            self._paths[key] = os.path.join(tempfile.mkdtemp(dir=self.folder), Path(key).name)
        return self._paths[key]

    def inside(self, folder: Any) -> dict[str, str]:
        """The scratch files that the script should see in this folder, by name."""
        key = self.key(folder)
        return {
            os.path.basename(path): scratch
            for path, scratch in list(self._paths.items())
            if os.path.dirname(path) == key and os.path.exists(scratch)
        }

    def follow_folder(self, old: Any, new: Any | None) -> None:
        """The scratch files go where their folder went, or vanish with it."""
        prefix = self.key(old) + os.sep
        for path in [path for path in list(self._paths) if path.startswith(prefix)]:
            scratch = self._paths.pop(path)
            if new is not None:
                self._paths[os.path.join(self.key(new), path.removeprefix(prefix))] = scratch

    def skip(self, path: Any, action: str) -> None:
        self.skipped.setdefault(self.key(path) if is_path(path) else "a stream", action)

    def predates_run(self, path: Any) -> bool:
        """Whether it holds something from before this run."""
        key = self.key(path)
        exempt = key in self._created or key.startswith(self._caches) or self.is_scratch(key)
        return not exempt and _has_content(key)

    def is_checkpoint(self, path: Any) -> bool:
        """Whether it is named like one, or is a binary file from before this run."""
        if not is_path(path):
            return False
        key = self.key(path)
        if key.startswith(self._caches) or self.is_scratch(key):
            return False
        if _has_suffix(key) or key in self._paths:
            return not os.path.isdir(key)
        if not self.predates_run(key):
            return False
        with real_open(key, "rb") as file:
            return b"\0" in file.read(4096)

    def is_real_checkpoint(self, path: Any) -> bool:
        return self.predates_run(path) and self.is_checkpoint(path)

    def is_companion(self, path: Any) -> bool:
        """Whether it is a text file that belongs to a checkpoint from before this run."""
        folder, name = os.path.split(self.key(path))
        if name not in _COMPANIONS or not self.predates_run(path):
            return False
        return any(self.is_real_checkpoint(os.path.join(folder, n)) for n in real_listdir(folder))

    def note_written(self, path: Any) -> None:
        if not _has_content(self.key(path)):
            self._created.add(self.key(path))
