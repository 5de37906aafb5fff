"""`--calibrate`: times a real GPU, and finds the rates at which the model gives those times."""

import json
import sys
import tempfile
import timeit
from collections.abc import Callable
from typing import Any

import torch

from .._mode import FakeTensorMode

Work = Callable[[], object]

# Long enough for the GPU to reach its limit of power, as it does in a job.
SECONDS_EACH = 10.0
_TURNS_OF_THE_FIT = 6
_MOST_OFF = 100


def _product(dtype: torch.dtype, size: int) -> Work:
    x = torch.randn(size, size, dtype=dtype, device="cuda")
    return lambda: x @ x


def _addition() -> Work:
    x, y = torch.randn(2, 2**25, dtype=torch.float64, device="cuda")
    return lambda: x + y


def _small_layers() -> Work:
    layers = torch.nn.Linear(8, 8), torch.nn.GELU(), torch.nn.Linear(8, 8), torch.nn.LayerNorm(8)
    model, x = torch.nn.Sequential(*layers).cuda(), torch.randn(8, 8, device="cuda")
    return lambda: x + model(x)


def _copy_to_peer() -> Work:
    here, there = (torch.zeros(2**26, device=index) for index in range(2))
    return lambda: there.copy_(here)


# Each figure of the file: the work that shows it, and a value to start from.
_FIGURES: dict[str, tuple[Callable[[], Work], float]] = {
    "half_teraflops": (lambda: _product(torch.float16, 8192), 200),
    "float_teraflops": (lambda: _product(torch.float32, 4096), 20),
    "memory_gigabytes": (_addition, 1000),
    "launch_microseconds": (_small_layers, 20),
    "link_gigabytes": (_copy_to_peer, 50),
}


def _synchronize() -> None:
    for index in range(min(torch.cuda.device_count(), 2)):
        torch.cuda.synchronize(index)


def _measured(work: Work) -> float:
    def repeat() -> None:
        for _ in range(count):
            work()
        _synchronize()

    count = 1
    repeat()
    while (seconds := timeit.timeit(repeat, number=1)) < SECONDS_EACH / 2:
        count *= 2
    return seconds / count


def _estimated(profile: dict[str, Any], prepare: Callable[[], Work]) -> float:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        print(json.dumps(profile), file=file, flush=True)
        with FakeTensorMode(gpu=file.name, profile=True) as mode:
            work = prepare()
            for _ in range(50):
                work()
            start = mode.estimated_time().seconds
            _synchronize()
            for _ in range(10):
                work()
            return (mode.estimated_time().seconds - start) / 10


def calibrate() -> dict[str, Any]:
    """The profile of the first GPU."""
    gpu = torch.cuda.get_device_properties(0)
    profile: dict[str, Any] = {
        "name": gpu.name,
        "capability": 10 * gpu.major + gpu.minor,
        "mebibytes": gpu.total_memory >> 20,
        "multiprocessors": gpu.multi_processor_count,
        "clock_mhz": gpu.clock_rate // 1000,
    }
    names = [x for x in _FIGURES if x != "link_gigabytes" or torch.cuda.device_count() > 1]
    measured = {}
    for name in names:
        print(f"fake-tensor: measuring {name} on {gpu.name}", file=sys.stderr)
        prepare, profile[name] = _FIGURES[name]
        measured[name] = _measured(prepare())
    for name in names * _TURNS_OF_THE_FIT:
        prepare, start = _FIGURES[name]
        too_slow = _estimated(profile, prepare) / measured[name]
        value = profile[name] * (1 / too_slow if name == "launch_microseconds" else too_slow)
        profile[name] = float(f"{min(max(value, start / _MOST_OFF), start * _MOST_OFF):.4g}")
    return profile
