"""The mode's own errors."""

import torch

from .. import _C
from . import sites

not_computed: list[str] = []
"""The first errors in a mode that computes values, caught or not, since this was last cleared."""


class Error(RuntimeError):
    """Base of the errors that a real device would not have raised."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        if _C.is_computing() and len(not_computed) < 8:
            not_computed.append(str(self))


class UnknownValueError(Error):
    """Something asked for data that does not exist."""


class UnsupportedOperatorError(Error, NotImplementedError):
    """An operator has no shape rule, or a feature is not emulated."""


class RealTensorError(Error):
    """A real tensor would have been written to, or was refused as an input."""


for _error in (Error, UnknownValueError, UnsupportedOperatorError, RealTensorError):
    _error.__module__ = "fake_tensor"

_C.set_host((UnknownValueError, UnsupportedOperatorError, RealTensorError), torch.nn.Parameter)
_C.set_sites(sites)
