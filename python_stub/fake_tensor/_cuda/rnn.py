"""The RNNs, and what they ask of cuDNN."""

from typing import Any

import torch
from torch import nn
from torch.backends import cudnn

from .. import _C
from .._core.scopes import for_real, resumed_for
from .._patching.functions import Function


def set_cudnn_flags(original: Function, *args: Any, **kwargs: Any) -> Any:
    """`set_flags` asks `is_available` whether this build has a certain flag."""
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


def run_rnn(original: Function, self: nn.Module, input: Any, **kwargs: Any) -> Any:
    """Without a state it makes one on the input's device, from nothing."""
    with resumed_for(input.data if isinstance(input, nn.utils.rnn.PackedSequence) else input):
        return original(self, input, **kwargs)
