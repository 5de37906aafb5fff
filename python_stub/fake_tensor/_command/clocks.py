"""The script's own clocks, which follow the virtual machine.

Between two readings, the time that passes is the machine's. If the machine did nothing meanwhile it
is real time, so that a loop which polls until a deadline ends.
"""

import os
import sys
import threading
import time
from typing import Any

from .. import _C
from .._patching.functions import Function

# Their timeouts are for things that really take time, such as other processes.
_ON_REAL_TIME = sys.stdlib_module_names - {"logging", "timeit"} | {"fake_tensor"}
NAMES = [f"{name}{unit}" for name in ("time", "monotonic", "perf_counter") for unit in ("", "_ns")]


class _Clocks:
    def __init__(self) -> None:
        self.machine: _C.Clock | None = None
        self.starts = {name: getattr(time, name)() for name in NAMES}
        self._lock = threading.RLock()
        os.register_at_fork(after_in_child=self._lock._at_fork_reinit)  # type: ignore[attr-defined]
        self._real, self._virtual, self._elapsed = time.monotonic(), 0.0, 0.0

    def follow(self, machine: _C.Clock) -> None:
        self.machine, self._virtual = machine, 0.0

    def elapsed(self) -> float:
        with self._lock:
            real, virtual = time.monotonic(), self.machine.host_time() if self.machine else 0.0
            self._elapsed += virtual - self._virtual or real - self._real
            self._real, self._virtual = real, virtual
            return self._elapsed


clocks = _Clocks()


def _is_for_the_script() -> bool:
    """Of the call that the caller of this function is handling."""
    frame = sys._getframe(1).f_back
    return bool(
        frame and frame.f_globals.get("__name__", "").partition(".")[0] not in _ON_REAL_TIME
    )


def read(original: Function) -> float:
    if not _is_for_the_script():
        return original()
    start = clocks.starts[original.__name__]
    return start + (round(clocks.elapsed() * 1e9) if isinstance(start, int) else clocks.elapsed())


def sleep(original: Function, seconds: Any) -> None:
    """It really sleeps, since the script may be waiting for another process."""
    original(seconds)
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and clocks.machine is not None and _is_for_the_script():
        clocks.machine.spend_on_host(seconds)
