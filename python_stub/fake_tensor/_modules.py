"""Questions about fake tensors and the modules that hold them, and the ways back to real ones."""

from typing import TypeVar

import torch
from torch import nn

from . import _C, _originals
from ._containers import fakes_in
from ._files.programs import detach_from_programs
from ._mode import suspended
from ._subclasses import follow_inner_device, inner_tensors, is_wrapper, rebuilt

_T = TypeVar("_T", torch.Tensor, nn.Module)


def is_fake(tensor: torch.Tensor) -> bool:
    """Whether this is one of the mode's tensors, or wraps one. Plain meta tensors are not."""
    return any(map(_C.is_fake, inner_tensors(tensor)))


def named_tensors(module: nn.Module) -> list[tuple[str, torch.Tensor]]:
    if not isinstance(module, nn.Module):
        raise TypeError(f"expected a torch.nn.Module, but got {type(module).__name__}")
    return [*module.named_parameters(), *module.named_buffers()]


def _named_plain_tensors(module: nn.Module) -> list[tuple[str, torch.Tensor]]:
    return [(name, x) for name, tensor in named_tensors(module) for x in inner_tensors(tensor)]


def device_of(module: nn.Module) -> torch.device | None:
    """The one device of a module's parameters and buffers, or None. Raises if they differ."""
    return _C.device_of(named_tensors(module))


def devices_of(module: nn.Module) -> list[torch.device]:
    """Each device that holds a parameter or a buffer: the CPU first, then by index."""
    return _C.devices_of(named_tensors(module))


def restore(module: nn.Module) -> None:
    """Puts back the real tensors, and their gradients, that were replaced in a mode.

    Nothing fake stays behind. Submodules and attributes that got fake values are put back too. A
    parameter or a buffer that was added gets its real values, or is removed if they are unknown.
    """
    detach_from_programs(tensor for _, tensor in named_tensors(module))
    is_changed = True
    while is_changed:  # a submodule that comes back has tensors to restore too
        # Each is put back before its submodules are listed, since that may remove some.
        tensors = [tensor for part in module.modules() for tensor in _originals.put_back(part)]
        _C.restore_originals([x for tensor in tensors for x in inner_tensors(tensor)])
        for tensor in tensors:
            follow_inner_device(tensor)
        is_changed = any(map(_originals.drop_fakes, module.modules()))
    own = _named_plain_tensors(module)
    is_own = {id(x) for _, x in own}.__contains__
    _C.materialize_rest(own + [pair for pair in fakes_in(module) if not is_own(id(pair[1]))])
    for _, tensor in named_tensors(module):
        follow_inner_device(tensor)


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
    _C.materialize_all(_named_plain_tensors(tensor_or_module), place)
    with suspended():
        for _, tensor in named_tensors(tensor_or_module):
            if is_wrapper(tensor) and tensor.grad is not None and is_fake(tensor.grad):
                tensor.grad = None
            follow_inner_device(tensor)
    for part in tensor_or_module.modules():
        _originals.forget(part)
    return tensor_or_module
