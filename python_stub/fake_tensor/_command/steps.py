"""Follows a script's optimizers: for the verdict, for progress and for --max-steps."""

import sys
import time
import weakref
from typing import Any

from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook

from .._mode import FakeTensorMode
from .._patches.functions import Function

_SECONDS_BETWEEN_LINES = 10


class Steps:
    has_optimizer = False
    taken = 0
    """By the optimizer that has taken the most."""
    limit: int | None = None

    def __init__(self) -> None:
        self._counts: weakref.WeakKeyDictionary[Optimizer, int] = weakref.WeakKeyDictionary()
        self._shown = time.monotonic()
        self._totals: list[tuple[float, float, int]] = [(0.0, 0.0, 0)]  # after the latest steps

    def follow(self, limit: int | None, mode: FakeTensorMode) -> None:
        self.limit = limit
        self._profiler = mode._mode.profiler
        register_optimizer_step_post_hook(self._after_step)

    def on_optimizer(self, original: Function, *args: Any, **kwargs: Any) -> None:
        self.has_optimizer = True
        original(*args, **kwargs)

    def last_step(self) -> dict[str, float] | None:
        """Its estimates. Those of a first step include all that came before it."""
        if self.taken == 0:
            return None
        keys = ("seconds", "flops", "bytes_communicated")
        return {key: new - old for key, old, new in zip(keys, *self._totals, strict=True)}

    def _after_step(self, optimizer: Optimizer, *_arguments: Any) -> None:
        self._counts[optimizer] = self._counts.get(optimizer, 0) + 1
        # An optimizer may step inside another, as DeepSpeed's do.
        if self._counts[optimizer] > self.taken:
            self.taken = self._counts[optimizer]
            self._totals = [self._totals[-1], self._profiler.time()[:3]]
        if self.taken == self.limit:
            sys.exit(0)
        if time.monotonic() - self._shown > _SECONDS_BETWEEN_LINES and sys.stderr.isatty():
            self._shown = time.monotonic()
            print(
                f"fake-tensor: {self.taken} steps. --max-steps ends a run early.", file=sys.stderr
            )


steps = Steps()
