"""Random numbers. Inside a mode, the default CPU generator's state is the mode's private copy."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor

from . import _C
from ._patching import around


def _is_private(generator: Generator) -> bool:
    return generator is torch.default_generator and _C.in_mode()


@around(Generator, "get_state")
def _get_state(original: Callable[..., Tensor], self: Generator) -> Tensor:
    return original(_C.private_generator() if _is_private(self) else self)


@around(Generator, "set_state")
def _set_state(original: Callable[..., Any], self: Generator, state: Tensor) -> Generator:
    if _C.is_fake(state):
        state = _C.materialize(state)
    if _is_private(self):
        _C.reset_private_generator(original(Generator(), state))
    else:
        original(self, state)
    return self


@around(Generator, "manual_seed")
def _manual_seed(original: Callable[..., Generator], self: Generator, seed: int) -> Generator:
    original(self, seed)
    if _is_private(self):
        _C.reset_private_generator(None)
    return self


@functools.cache
def _define_trunc_normal(kernel: Callable[..., Tensor]) -> torch.library.Library:
    def draw(*args: Any) -> None:
        kernel(*args)

    library = torch.library.Library("fake_tensor", "FRAGMENT")
    library.define(
        "trunc_normal_(Tensor(a!) self, float mean, float std, float a, float b, "
        "Generator? generator) -> ()"
    )
    library.impl("trunc_normal_", draw, "CPU")
    library.impl("trunc_normal_", lambda *args: None, "Meta")
    return library


@around(torch.nn.init, "_no_grad_trunc_normal_")
def _trunc_normal(
    original: Callable[..., Tensor],
    tensor: Tensor,
    *args: float,
    generator: Generator | None = None,
) -> Tensor:
    """PyTorch redraws until the values fit. As one operator, that can wait until somebody asks."""
    if not _C.is_fake(tensor):
        return original(tensor, *args, generator=generator)
    _define_trunc_normal(original)
    with torch.no_grad():
        torch.ops.fake_tensor.trunc_normal_(tensor, *args, generator)
    return tensor
