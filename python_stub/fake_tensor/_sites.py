"""What the extension asks about Python's stack and its process groups. It caches what it can."""

import os
import sys
from types import CodeType, FrameType
from typing import Any

import torch

_PYTORCHS, _MODULE_CALL, _LIBRARYS, _USERS = range(4)

_OURS = tuple(os.path.dirname(path) + os.sep for path in (torch.__file__, __file__))
_STANDARD = os.path.dirname(os.__file__) + os.sep
_COMMAND = sys.argv[0] if sys.argv else ""  # the program that pip made to start us


def kind_of(code: CodeType) -> int:
    file = code.co_filename
    if file.startswith(_OURS):
        return _MODULE_CALL if code.co_name == "_wrapped_call_impl" else _PYTORCHS
    parts = ("site-packages", "dist-packages", "torchinductor_")
    is_installed = file.startswith(("<", _STANDARD)) or any(part in file for part in parts)
    return _LIBRARYS if is_installed or file == _COMMAND else _USERS


def line_of(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def name_of(module: torch.nn.Module, frame: FrameType | None) -> str:
    """Its path from the outermost module that is running, or else the name of its class."""
    path: list[str] = []
    child = module
    while frame is not None:
        if frame.f_code.co_name == "_wrapped_call_impl":
            parent = frame.f_locals["self"]
            if name := next((name for name, x in parent.named_modules() if x is child), ""):
                path.insert(0, name)
                child = parent
        frame = frame.f_back
    return ".".join(path) or type(module).__name__


def ranks_and_nodes(group: Any) -> tuple[int, int, int]:
    """How many of each the group has, and a number that stands for it."""
    c10d = torch.distributed.distributed_c10d
    if isinstance(group, str):
        group = c10d._resolve_process_group(group)  # type: ignore[arg-type]
    elif isinstance(group, torch.ScriptObject):
        group = c10d.ProcessGroup.unbox(group)
    ranks = c10d._world.pg_group_ranks.get(group) or range(group.size())
    per_node = int(os.environ.get("LOCAL_WORLD_SIZE") or torch.cuda.device_count() or 1)
    return len(ranks), len({rank // per_node for rank in ranks}), hash(group.group_name)
