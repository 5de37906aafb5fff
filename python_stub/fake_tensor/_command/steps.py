"""Follows a script's optimizers, to count its training steps as the user does.

A step may have many calls of `Optimizer.step`: one for each network, for each parameter, or for
each piece of ZeRO's partition. It lasts until the same parameters are stepped again.
"""

import collections
import dataclasses
import itertools
import os
import sys
import time
import weakref
from typing import Any, NamedTuple

from torch.optim import optimizer as optimizers
from torch.optim.optimizer import Optimizer

from .. import _C
from .._distributed import ranks
from .._mode import FakeTensorMode
from .._patching.functions import Function

_SECONDS_BETWEEN_LINES = 10
_STEPS_REMEMBERED = 10_000
_STEPS_PAST_CHANCE = 8
_EVEN = 1.5

_Piece = tuple[type, int]
"""The kind of an optimizer, and the `id` of the first parameter that it steps."""


class End(NamedTuple):
    """How things stood at the end of a step."""

    allocated: list[int]
    tensors: list[int]
    """For each device, how many blocks were allocated."""
    refusals: list[int]
    peaks: list[int]
    """For each device, the most that was allocated during the step."""


@dataclasses.dataclass
class _Idle:
    """An optimizer that has not stepped yet."""

    name: str
    groups: list[dict[str, Any]]
    """Its parameters may move to a GPU later. They are let go of together with the optimizer."""
    is_on_gpu: bool = False

    def has_gpu_parameters(self) -> bool:
        return self.is_on_gpu or any(x.is_cuda for group in self.groups for x in group["params"])


def _piece_of(optimizer: Optimizer) -> _Piece:
    parameters = (x for group in optimizer.param_groups for x in group["params"])
    return type(optimizer), id(next(parameters, optimizer))


class Steps:
    limit: int | None = None
    has_optimizer = False
    taken = 0
    is_cut_short = False

    def __init__(self) -> None:
        self.ends: collections.deque[End] = collections.deque(maxlen=_STEPS_REMEMBERED)
        self._idle: dict[int, _Idle] = {}
        self._dropped: list[_Idle] = []  # since the latest step
        self._stepping: set[int] = set()
        self._pieces: set[_Piece] = set()
        self._expected: set[_Piece] = set()  # those of the step before, or of the new optimizers
        self._since_refusal: dict[int, tuple[int, int]] = {}
        self._shown = time.monotonic()

    def follow(self, limit: int | None, mode: FakeTensorMode) -> None:
        """A forked child that joins the machine starts anew."""
        self.__dict__ = vars(Steps()) | {"limit": limit}
        self._mode = mode._mode

    def watch_optimizers(self) -> None:
        optimizers.register_optimizer_step_pre_hook(self._before_step)
        optimizers.register_optimizer_step_post_hook(self._after_step)

    def on_optimizer(self, original: Function, new: Optimizer, *args: Any, **kwargs: Any) -> None:
        original(new, *args, **kwargs)
        self.has_optimizer = True
        self._expected.add(_piece_of(new))
        self._idle[id(new)] = _Idle(f"{type(new).__name__} at {_C.location()}", new.param_groups)
        weakref.finalize(new, self._on_dropped, id(new)).atexit = False

    def _on_dropped(self, key: int) -> None:
        if idle := self._idle.pop(key, None):
            self._dropped.append(_Idle(idle.name, [], idle.has_gpu_parameters()))

    def never_stepped(self) -> list[str]:
        """Those with parameters on a GPU, unless training went on after they were discarded."""
        return [x.name for x in (*self._idle.values(), *self._dropped) if x.has_gpu_parameters()]

    def peak_since_refusal(self, device: int) -> int:
        """The most that was allocated after the latest out-of-memory error."""
        self._take_peak(device)
        return self._since_refusal[device][1]

    def has_stepped_since_refusal(self, device: int) -> bool:
        return bool(self.ends) and 0 < self.ends[-1].refusals[device] == self._mode.refusals(device)

    def of_peak(self) -> int:
        """The number of the first step with the highest peak."""
        peaks = [max(end.peaks) for end in self.ends]
        return self.taken - len(peaks) + peaks.index(max(peaks)) + 1 if peaks else 0

    def _take_peak(self, device: int) -> int:
        peak, refusals = self._mode.profiler.take_recent_peak(device), self._mode.refusals(device)
        before = self._since_refusal.get(device, (0, 0))
        self._since_refusal[device] = refusals, max(peak, before[1] * (before[0] == refusals))
        return peak

    def _stop_at_limit(self) -> None:
        if self.taken == self.limit:
            if self.is_cut_short:  # the script has caught the exit, and trains on
                sys.stdout.flush()
                os._exit(0)
            self.is_cut_short = True
            if ranks.job is not None:
                ranks.job.stop()
            sys.exit(0)

    def _before_step(self, optimizer: Optimizer, *_arguments: Any) -> None:
        self._stepping.add(id(optimizer))
        self._mode.clock.set_in_optimizer(True)
        if _piece_of(optimizer) in self._pieces:
            self._stop_at_limit()
            self._expected, self._pieces = self._pieces, set()

    def _after_step(self, optimizer: Optimizer, *_arguments: Any) -> None:
        if id(optimizer) not in self._stepping:  # a subclass that has called its base's `step`
            return
        self._stepping.remove(id(optimizer))
        self._idle.pop(id(optimizer), None)
        self._dropped.clear()
        devices = range(self._mode.devices)
        peaks = list(map(self._take_peak, devices))
        self._mode.profiler.end_step(bool(self._pieces))
        if self._pieces:
            peaks = list(map(max, peaks, self.ends.pop().peaks))
        else:
            self.taken += 1
        self._pieces.add(_piece_of(optimizer))
        allocated = [self._mode.memory(device)[0] for device in devices]
        tensors = [self._mode.allocator(device).blocks_in_use() for device in devices]
        refusals = list(map(self._mode.refusals, devices))
        self._mode.clock.set_in_optimizer(bool(self._stepping))
        self.ends.append(End(allocated, tensors, refusals, peaks))
        if self._pieces >= self._expected and not self._stepping:
            self._stop_at_limit()
        if time.monotonic() - self._shown > _SECONDS_BETWEEN_LINES and sys.stderr.isatty():
            self._shown = time.monotonic()
            line = f"fake-tensor: {self.taken} steps. --max-steps ends a run early."
            print(line, file=sys.stderr)


def growth(amounts: list[int], tensors: list[int]) -> float:
    """The bytes that each step adds. Batches of varying length alone give zero.

    They rise a few times by chance, but not evenly, and they leave no more tensors behind.
    """
    if len(amounts) < 2:
        return 0
    middle = (len(amounts) - 1) // 2
    earlier, later, counts = amounts[: middle + 1], amounts[middle + 1 :], tensors[middle:]
    leaks = counts == sorted(counts) and counts[0] < counts[-1]
    if min(later) < max(earlier):
        return leaks * max(min(later) - min(earlier), 0) / len(earlier)
    rises = [after - before for before, after in itertools.pairwise(amounts)]
    is_even = len(rises) > 1 and max(rises) <= _EVEN * min(rises)
    is_no_chance = leaks or is_even or len(amounts) >= _STEPS_PAST_CHANCE
    return is_no_chance * (later[-1] - earlier[-1]) / len(later)


steps = Steps()
