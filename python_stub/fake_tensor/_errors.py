"""The mode's own errors, and the line of the user's code that caused one."""

import inspect
import os

import torch

from . import _C

_LIBRARIES = tuple(os.path.dirname(path) + os.sep for path in (torch.__file__, __file__))


class Error(RuntimeError):
    """Base of the errors that a real device would not have raised."""


class UnknownValueError(Error):
    """Something asked for data that does not exist."""


class UnsupportedOperatorError(Error, NotImplementedError):
    """An operator has no shape rule, or a feature is not emulated."""


class RealTensorError(Error):
    """A real tensor would have been written to, or was refused as an input."""


def user_location() -> str:
    """The innermost "file:line" that is neither PyTorch's nor ours."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return "" if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"


for _error in (Error, UnknownValueError, UnsupportedOperatorError, RealTensorError):
    _error.__module__ = "fake_tensor"

_C.set_host((UnknownValueError, UnsupportedOperatorError, RealTensorError), user_location)
