"""The processes of a run: which have started, which still run, and how they are ended."""

import contextlib
import os
import re
import shlex
import signal
import stat
import textwrap
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .._core.startup.sitecustomize import WORKER
from .._patching.functions import Function
from . import journal, unseen

_WAY_OUT = (
    "Install fake-tensor for that Python, and start the process anew, not by a fork after CUDA."
)
_SECONDS_TO_END = 10
_SECONDS_TO_CLOSE = 1


def _status(process: int | str) -> list[str]:
    """The fields after its name, which begin with its state and its parent. Empty if it is gone."""
    try:
        return Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return []


def is_alive(process: int) -> bool:
    return _status(process)[:1] not in ([], ["Z"])


def ancestors(process: int) -> Iterator[int]:
    while (status := _status(process)) and (process := int(status[1])):
        yield process


def _descendants() -> list[int]:
    everyone = (int(name) for name in os.listdir("/proc") if name.isdecimal())
    return [each for each in everyone if is_alive(each) and os.getpid() in ancestors(each)]


def _files_being_written() -> Iterator[str]:
    for process in _descendants():
        with contextlib.suppress(OSError):
            for link in Path(f"/proc/{process}/fd").iterdir():
                with contextlib.suppress(OSError):
                    if link.lstat().st_mode & stat.S_IWUSR and link.is_file():
                        yield os.readlink(link)


def _signal_descendants(number: int) -> bool:
    """Gives whether there were any."""
    for process in (found := _descendants()):
        with contextlib.suppress(OSError):
            os.kill(process, number)
    return bool(found)


def kill_descendants() -> None:
    while _signal_descendants(signal.SIGKILL):
        time.sleep(0.01)


def end_descendants() -> None:
    """Those on the virtual machine get the time to post their reports."""
    if journal.options().keep and any(_files_being_written()):
        time.sleep(_SECONDS_TO_CLOSE)
        for path in _files_being_written():
            journal.note("unfinished", path)
    deadline = time.monotonic() + _SECONDS_TO_END
    _signal_descendants(signal.SIGTERM)
    while any(map(is_alive, journal.read("processes"))) and time.monotonic() < deadline:
        time.sleep(0.02)
    kill_descendants()


def ranks_that_run() -> list[int]:
    """Their process numbers."""
    rows = journal.read("started")
    return [x["process"] for x in rows if x["rank"] is not None and is_alive(x["process"])]


def _entry(words: Sequence[Any], did: str) -> unseen.Entry:
    line = shlex.join([os.path.basename(words[0]), *map(os.fsdecode, words[1:])])
    cause = f"a process that the command did not follow {did} ({textwrap.shorten(line, 80)})"
    return unseen.entry("process", "unknown", cause, _WAY_OUT)


def check_start(original: Function, self: Any, args: Any, *rest: Any, **kwargs: Any) -> None:
    """With -S, a Python process runs no code as it starts."""
    if isinstance(args, list | tuple) and "python" in os.path.basename(os.fsdecode(args[0])):
        if len(args) > 1 and re.fullmatch(r"-[a-zA-Z]*S[a-zA-Z]*", os.fsdecode(args[1])):
            cause = _entry(args, "may have used a GPU")["cause"]
            unseen.add("process", "unknown", cause, "Leave out -S.")
    original(self, args, *rest, **kwargs)


def start_workers(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
    """Those of a `DataLoader` prepare data on the CPU, whatever they ask."""
    os.environ[WORKER] = "1"
    try:
        original(self, *args, **kwargs)
    finally:
        os.environ.pop(WORKER, None)


def not_followed() -> list[unseen.Entry]:
    lines = dict.fromkeys(map(tuple, journal.read("wanted a GPU")))
    return [_entry(words, "asked for a GPU") for words in lines]
