"""Questions about fake tensors and the modules that hold them, and the ways back to real ones."""

from typing import TypeVar

import torch
from torch import nn

from . import _C, _originals
from ._files.programs import detach_from_programs

_T = TypeVar("_T", torch.Tensor, nn.Module)


def is_fake(tensor: torch.Tensor) -> bool:
    """Whether this is one of the mode's tensors. Plain meta tensors are not."""
    return _C.is_fake(tensor)


def named_tensors(module: nn.Module) -> list[tuple[str, torch.Tensor]]:
    if not isinstance(module, nn.Module):
        raise TypeError(f"expected a torch.nn.Module, but got {type(module).__name__}")
    return [*module.named_parameters(), *module.named_buffers()]


def device_of(module: nn.Module) -> torch.device | None:
    """The one device of a module's parameters and buffers, or None. Raises if they differ."""
    return _C.device_of(named_tensors(module))


def devices_of(module: nn.Module) -> list[torch.device]:
    """Each device that holds a parameter or a buffer: the CPU first, then by index."""
    return _C.devices_of(named_tensors(module))


def restore(module: nn.Module) -> None:
    """Puts back the real tensors, and their gradients, that were replaced in a mode.

    A tensor that was made inside a mode has no original, and stays fake.
    """
    detach_from_programs(tensor for _, tensor in named_tensors(module))
    # Each is put back before its submodules are listed, since that may remove some.
    tensors = [tensor for part in module.modules() for tensor in _originals.put_back(part)]
    _C.restore([("", tensor) for tensor in tensors])


def materialize(tensor_or_module: _T) -> _T:
    """Real CPU tensors with the values that the fake ones stand for.

    A tensor gives a new one. A module is changed in place, with its ties kept, and returned; its
    unknown gradients are dropped. Unknown values raise `UnknownValueError` and change nothing.
    """
    if isinstance(tensor_or_module, torch.Tensor):
        return _C.materialize(tensor_or_module)
    _C.materialize_all(named_tensors(tensor_or_module))
    for part in tensor_or_module.modules():
        _originals.forget(part)
    return tensor_or_module
