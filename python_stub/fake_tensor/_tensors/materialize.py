"""Questions about fake tensors and the modules that hold them, and how they become real."""

from typing import TypeVar

import torch
from torch import nn

from .. import _C
from .._core.scopes import suspended
from .._core.subclasses import follow_inner_device, inner_tensors, is_wrapper, rebuilt
from . import originals

_T = TypeVar("_T", torch.Tensor, nn.Module)


def is_fake(tensor: torch.Tensor) -> bool:
    """Whether this is one of the mode's tensors, or wraps one. Plain meta tensors are not."""
    return any(map(_C.is_fake, inner_tensors(tensor)))


def named_tensors(module: nn.Module) -> list[tuple[str, torch.Tensor]]:
    if not isinstance(module, nn.Module):
        raise TypeError(f"expected a torch.nn.Module, but got {type(module).__name__}")
    return [*module.named_parameters(), *module.named_buffers()]


def named_plain_tensors(module: nn.Module) -> list[tuple[str, torch.Tensor]]:
    return [(name, x) for name, tensor in named_tensors(module) for x in inner_tensors(tensor)]


def device_of(module: nn.Module) -> torch.device | None:
    """The one device of a module's parameters and buffers, or None. Raises if they differ."""
    return _C.device_of(named_tensors(module))


def devices_of(module: nn.Module) -> list[torch.device]:
    """Each device that holds a parameter or a buffer: the CPU first, then by index."""
    return _C.devices_of(named_tensors(module))


def materialize(tensor_or_module: _T, device: torch.device | str | int | None = None) -> _T:
    """Real tensors with the values that the fake ones stand for, on the CPU or on `device`.

    A tensor gives a new one. A module is changed in place, with its ties kept, and returned; its
    unknown gradients are dropped. Unknown values raise `UnknownValueError` and change nothing.
    Each tensor goes to `device` before the next is computed. A `DTensor` gets only its own shard.
    """
    place = None if device is None else torch.device(device)
    if isinstance(tensor_or_module, torch.Tensor):
        if not (is_wrapper(tensor_or_module) and (place or is_fake(tensor_or_module))):
            return _C.materialize(tensor_or_module, place)
        with suspended():
            return rebuilt(tensor_or_module, lambda plain: _C.materialize(plain, place))
    _C.materialize_all(named_plain_tensors(tensor_or_module), place)
    with suspended():
        for _, tensor in named_tensors(tensor_or_module):
            if is_wrapper(tensor) and tensor.grad is not None and is_fake(tensor.grad):
                tensor.grad = None
            follow_inner_device(tensor)
    for each in tensor_or_module.modules():
        originals.forget(each)
    return tensor_or_module
