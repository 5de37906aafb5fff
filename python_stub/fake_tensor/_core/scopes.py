"""Switches faking on and off for the calling thread."""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from .. import _C
from .caches import forget_device_properties, own_caches


class Entry(NamedTuple):
    mode: Any  # a FakeTensorMode
    block: contextlib.ExitStack


class _Entered(threading.local):
    def __init__(self) -> None:
        self.entries: list[Entry] = []


entered = _Entered()


@contextlib.contextmanager
def within(
    scope: _C.Scope | _C.OutputInference, *, faking: bool, forget: bool = True
) -> Iterator[None]:
    """Ends `scope` with the block. With `forget`, Dynamo asks about the GPUs again."""
    # torch.tensor switches our keys off, so it has to build on the CPU and move afterwards.
    lifted_before = torch._C._only_lift_cpu_tensors()
    torch._C._set_only_lift_cpu_tensors(faking)
    try:
        if forget:
            forget_device_properties()
        with own_caches() if faking else contextlib.nullcontext():
            yield
    finally:
        scope.end()
        torch._C._set_only_lift_cpu_tensors(lifted_before or _C.is_faking())
        if forget:
            forget_device_properties()


def entered_mode() -> contextlib.AbstractContextManager[object] | None:
    """The innermost mode of this thread, unless it is suspended."""
    return entered.entries[-1].mode if entered.entries and _C.in_mode() else None


def _after_fork() -> None:
    """The library has taken the child out of the modes that fake the CPU."""
    if entered.entries and not _C.is_faking():
        torch._C._set_only_lift_cpu_tensors(False)
        forget_device_properties()


os.register_at_fork(after_in_child=_after_fork)


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Inside it, this thread behaves as it does outside any mode."""
    with within(_C.suspend(), faking=False, forget=_C.is_faking()):
        torch.clear_autocast_cache()
        try:
            yield
        finally:
            torch.clear_autocast_cache()


def for_real() -> contextlib.AbstractContextManager[None]:
    """A cheaper `suspended`, for code of ours that asks nothing about GPUs."""
    if not _C.is_faking():
        return contextlib.nullcontext()
    return within(_C.suspend(), faking=False, forget=False)


def resumed_for(*tensors: object) -> contextlib.AbstractContextManager[None]:
    """Resumes the mode of the first fake tensor, unless this thread is in a mode."""
    fake = next((tensor for tensor in tensors if _C.is_fake(tensor)), None)
    if fake is None or _C.is_faking():
        return contextlib.nullcontext()
    return resumed(_C.mode_of(fake))


def resumed(mode: _C.Mode) -> contextlib.AbstractContextManager[None]:
    """Fakes the operations on fake tensors or on CUDA, and leaves real tensors alone."""
    return within(mode.resume(), faking=True)
