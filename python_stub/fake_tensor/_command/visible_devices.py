"""Applies `CUDA_VISIBLE_DEVICES` to the virtual machine, and hides real GPUs from the run."""

import os
from typing import Any

from .. import _C
from .._core.children import visible_devices
from .._patching.functions import Function
from . import unseen

NAME = "CUDA_VISIBLE_DEVICES"
_at_start = 1


def count(value: str, in_node: int) -> int:
    return len(visible_devices(value, in_node))


def name_of(index: int, in_node: int) -> str:
    """The same for all processes that mean the same GPU."""
    listed = visible_devices(os.environ.get(NAME, ""), in_node)
    return f"{os.environ.get('GROUP_RANK', 0)} {listed[index] if index < len(listed) else index}"


def at_start(in_node: int) -> int:
    """A list with no GPU in it hides a machine's real ones, and leaves the virtual ones."""
    global _at_start
    _at_start = count(os.environ.get(NAME, ""), in_node) or in_node
    return _at_start


def hide_real_gpus() -> None:
    """The driver reads the variable once, so the script sees its own value again."""
    before = os.environ.pop(NAME, None)
    os.environ[NAME] = ""
    _C.has_working_gpu()
    del os.environ[NAME]
    if before is not None:
        os.environ[NAME] = before


def putenv(original: Function, name: Any, value: Any) -> None:
    """A script may set the variable itself, until it has used a GPU."""
    original(name, value)
    mode = _C.current_mode()
    if os.fsdecode(name) != NAME or mode is None:
        return
    if not any(mode.memory(index)[3] for index in range(mode.devices)):
        if visible := count(os.fsdecode(value), max(_at_start, 8)):
            mode.show_devices(min(visible, _at_start))
        else:
            cause = f"the script hid all GPUs with {NAME}, and still saw the virtual ones"
            unseen.add("hidden GPUs", "unknown", cause, "Take that line out.")
