"""What the extension asks about Python's stack. The extension caches the answers."""

import os
import sys
from types import CodeType, FrameType

import torch

_PYTORCHS, _MODULE_CALL, _LIBRARYS, _USERS = range(4)

_OURS = tuple(
    os.path.dirname(path) + os.sep for path in (torch.__file__, os.path.dirname(__file__))
)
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
