"""Moves of modules, and the RNNs with what they ask of cuDNN."""

from typing import Any

import torch
from torch import nn
from torch.backends import cudnn

from .. import _C
from .._mode import for_real, resumed_for
from .._modules import is_fake, materialize, named_tensors
from .._originals import note_made, remember
from .functions import Function


def init(original: Function, self: nn.Module, /, *args: Any, **kwargs: Any) -> None:
    note_made(self)
    original(self, *args, **kwargs)


def change_attribute(
    original: Function, self: nn.Module, /, name: str, *args: Any, **kwargs: Any
) -> Any:
    remember(self, name)
    return original(self, name, *args, **kwargs)


def change(original: Function, self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    remember(self)
    return original(self, *args, **kwargs)


def _materialize_outside_mode(module: nn.Module) -> None:
    """Outside a mode the CPU is real. All values are computed first, so a failure moves none."""
    if not _C.is_faking() and any(is_fake(tensor) for _, tensor in named_tensors(module)):
        materialize(module)


def cpu(original: Function, self: nn.Module) -> nn.Module:
    _materialize_outside_mode(self)
    return original(self)


def to(original: Function, self: nn.Module, *args: Any, **kwargs: Any) -> Any:
    device = torch._C._nn._parse_to(*args, **kwargs)[0]
    if device is not None and device.type == "cpu":
        _materialize_outside_mode(self)
    return original(self, *args, **kwargs)


def swap_tensors(original: Function, t1: torch.Tensor, t2: torch.Tensor) -> None:
    _C.before_swap(t1, t2)
    original(t1, t2)


def set_cudnn_flags(original: Function, *args: Any, **kwargs: Any) -> Any:
    """It asks `is_available` whether this build has a certain flag."""
    with for_real():
        return original(*args, **kwargs)


def is_acceptable(original: Function, tensor: torch.Tensor) -> bool:
    if not (_C.is_faking() or _C.is_fake(tensor)):
        return original(tensor)
    return cudnn.enabled and tensor.is_cuda and tensor.dtype in cudnn.CUDNN_TENSOR_DTYPES


def flatten_parameters(original: Function, self: torch.nn.RNNBase) -> None:
    # Fake weights have no addresses to compare, and keep their values in storages of their own.
    if not (_C.is_faking() or any(map(_C.is_fake, self._flat_weights))):
        original(self)


def invert_permutation(original: Function, permutation: torch.Tensor | None) -> torch.Tensor | None:
    # The original scatters into uninitialized memory, which would make a batch's lengths unknown.
    if permutation is not None and _C.is_fake(permutation):
        return permutation.argsort()
    return original(permutation)


def run_rnn(original: Function, self: nn.Module, input: Any, **kwargs: Any) -> Any:
    """Without a state it makes one on the input's device, from nothing."""
    with resumed_for(input.data if isinstance(input, nn.utils.rnn.PackedSequence) else input):
        return original(self, input, **kwargs)
