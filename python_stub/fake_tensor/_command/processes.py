"""Finds the processes of a script that want a GPU and are not on the virtual machine."""

import os
import re
import shlex
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .. import _C
from .._patching.functions import Function
from . import journal, unseen
from .startup import sitecustomize

_WAY_OUT = "Put fake-tensor in front of that program, or start ranks with --nproc-per-node."


def watched(environment: Mapping[str, str]) -> dict[str, str]:
    """The same variables, with those by which a new Python process watches itself."""
    folder = os.path.dirname(sitecustomize.__file__)
    paths = [each for each in environment.get("PYTHONPATH", "").split(":") if each]
    return {
        **environment,
        "PYTHONPATH": ":".join(dict.fromkeys([folder, *paths])),
        sitecustomize.NOTES: str(journal.folder / "wanted a GPU"),
    }


def _after_fork() -> None:
    _C.require_cuda_startup()
    sitecustomize.watch(torch.cuda)


def watch_children() -> None:
    os.environ.update(watched(os.environ))
    os.register_at_fork(after_in_child=_after_fork)


def _entry(words: Sequence[Any], did: str) -> unseen.Entry:
    line = shlex.join([os.path.basename(words[0]), *map(os.fsdecode, words[1:])])
    cause = f"a process that the command did not follow {did} ({textwrap.shorten(line, 80)})"
    return unseen.entry("process", "unknown", cause, _WAY_OUT)


def check_start(words: Any) -> None:
    """With -I, -E or -S, a Python process would not watch itself."""
    if isinstance(words, list | tuple) and "python" in os.path.basename(os.fsdecode(words[0])):
        if len(words) > 1 and re.fullmatch(r"-[a-zA-Z]*[IES][a-zA-Z]*", os.fsdecode(words[1])):
            unseen.add(**_entry(words, "may have used a GPU"))


def start_workers(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
    """Those of a `DataLoader` prepare data on the CPU, whatever they ask."""
    original(self, *args, **kwargs)
    for worker in self._workers:
        journal.append("workers", worker.pid)


def not_followed() -> list[unseen.Entry]:
    workers = set(journal.read("workers"))
    lines = (tuple(words) for pid, words in journal.read("wanted a GPU") if pid not in workers)
    return [_entry(words, "asked for a GPU") for words in dict.fromkeys(lines)]
