"""What a profile says of memory and time."""

import functools
from typing import Any, NamedTuple

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from . import _C
from ._core.subclasses import inner_tensors


class PeakMemory(NamedTuple):
    """What held a device's memory when the most was allocated."""

    allocated: int
    categories: dict[str, int]
    """The bytes in parameters, gradients, optimizer, activations, temporaries and other."""
    modules: dict[str, int]
    """The bytes that each module holds itself, the largest first."""
    lines: dict[str, int]
    """The bytes that each "file:line" allocated, likewise."""
    op: str
    """The operator that was running."""
    location: str
    """The user's "file:line" at that moment."""


class TimeEstimate(NamedTuple):
    """How long the GPUs would have taken so far."""

    seconds: float
    flops: float
    """Of matrix products, convolutions and attention."""
    bytes_communicated: int
    """Between GPUs."""
    modules: dict[str, float]
    """The seconds of each module's own kernels, forward and backward, the largest first."""


def peak_from(fields: tuple[Any, ...]) -> PeakMemory:
    allocated, sizes, modules, lines, op, location, _text = fields
    categories = dict(zip(_C.CATEGORIES, sizes, strict=True))
    return PeakMemory(allocated, categories, dict(modules), dict(lines), op, location)


def _classify_state(optimizer: torch.optim.Optimizer, *_arguments: Any) -> None:
    if torch.compiler.is_compiling() or not (_C.is_faking() and _C.current_mode().profiler.is_on):
        return
    parameters = [x for group in optimizer.param_groups for x in group["params"]]
    state = [x for own in optimizer.state.values() if isinstance(own, dict) for x in own.values()]
    for name, tensors in (
        ("optimizer", state),
        ("parameters", parameters),
        ("gradients", [x.grad for x in parameters]),
    ):
        plain = [
            x
            for tensor in tensors
            if isinstance(tensor, torch.Tensor)
            for x in inner_tensors(tensor)
        ]
        _C.current_mode().profiler.classify(plain, _C.CATEGORIES.index(name))


@functools.cache
def watch_optimizers() -> None:
    """Only an optimizer knows all of its state."""
    register_optimizer_step_post_hook(_classify_state)
