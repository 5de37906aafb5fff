"""The mode's own errors, and the line of the user's code that caused one."""

import inspect
import os
import sys

import torch

from . import _C

_LIBRARIES = tuple(os.path.dirname(path) + os.sep for path in (torch.__file__, __file__))
_STANDARD = os.path.dirname(os.__file__) + os.sep
_COMMAND = sys.argv[0] if sys.argv else ""  # the program that pip made to start us


class Error(RuntimeError):
    """Base of the errors that a real device would not have raised."""


class UnknownValueError(Error):
    """Something asked for data that does not exist."""


class UnsupportedOperatorError(Error, NotImplementedError):
    """An operator has no shape rule, or a feature is not emulated."""


class RealTensorError(Error):
    """A real tensor would have been written to, or was refused as an input."""


look_past_libraries = False
"""Under the command, a line of the user's own counts before a library's."""


def _is_installed(file: str) -> bool:
    """Whether it is Python's, a package's, or code that was generated."""
    parts = ("site-packages", "dist-packages", "torchinductor_")
    return file.startswith(("<", _STANDARD, *_LIBRARIES)) or any(part in file for part in parts)


def user_location() -> str:
    """The innermost "file:line" that is neither PyTorch's nor ours."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    own = frame if look_past_libraries else None
    while own is not None and _is_installed(own.f_code.co_filename):
        own = own.f_back
    frame = own if own is not None and own.f_code.co_filename != _COMMAND else frame
    return "" if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"


for _error in (Error, UnknownValueError, UnsupportedOperatorError, RealTensorError):
    _error.__module__ = "fake_tensor"

_C.set_host((UnknownValueError, UnsupportedOperatorError, RealTensorError), user_location)
