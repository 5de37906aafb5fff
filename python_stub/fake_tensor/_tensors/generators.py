"""Random numbers. Inside a mode, the default CPU generator's state is a private copy."""

import functools
from typing import Any

import torch
from torch import Generator, Tensor

from .. import _C
from .._patching.functions import Function


def _is_private(generator: Generator) -> bool:
    return generator is torch.default_generator and _C.fakes_cpu()


def get_state(original: Function, self: Generator) -> Tensor:
    if _is_private(self):
        _C.private_generator()  # works off the pending draws, without the GIL
    state = original(self)
    if self.device.type == "cuda" and _C.fakes_cpu():
        # DTensor edits it in place, which the mode refuses for a real tensor.
        return _C.as_bytes(_C.mirror(state.untyped_storage(), state.device))
    return state


def copy(original: Function, self: Generator) -> Any:
    return original(_C.private_generator() if _is_private(self) else self)


def _real(thing: Any) -> Any:
    return _C.materialize(thing) if _C.is_fake(thing) else thing


def unpickle(original: Function, self: Generator, state: tuple[Any, ...]) -> None:
    original(self, tuple(map(_real, state)))


def set_state(original: Function, self: Generator, state: Tensor) -> Generator:
    return original(self, _real(state))


@functools.cache
def _define_trunc_normal(kernel: Function) -> torch.library.Library:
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


def trunc_normal(
    original: Function,
    tensor: Tensor,
    *args: float,
    generator: Generator | None = None,
) -> Tensor:
    """PyTorch reads values to redraw those out of range. One operator lets that run on demand."""
    if not _C.is_fake(tensor):
        return original(tensor, *args, generator=generator)
    _define_trunc_normal(original)
    with torch.no_grad():
        torch.ops.fake_tensor.trunc_normal_(tensor, *args, generator)
    return tensor
