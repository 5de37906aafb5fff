"""Moves of modules, which `restore` can undo."""

from typing import Any

import torch
from torch import nn

from .. import _C
from .._patching.functions import Function
from .materialize import is_fake, materialize, named_tensors
from .originals import note_made, remember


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
