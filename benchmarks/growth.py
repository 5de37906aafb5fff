"""How the time and memory of reading values grow with the job, beside those of the real job."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy
import torch
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.memory import status_mb
from benchmarks.report import Figure, at_most, table
from benchmarks.sides import Side, in_new_process


def _epoch(size: int, device: str) -> float:
    torch.manual_seed(0)
    layer = torch.nn.Linear(100, 10).to(device)
    batches = DataLoader(TensorDataset(torch.randn(100 * size, 100)), 32)
    return sum(layer(x.to(device)).sum().item() for (x,) in batches)


def _rows(size: int, device: str) -> float:
    source, filled = torch.arange(100.0), torch.empty(40 * size, 100, device=device)
    for row in range(len(filled)):
        filled[row] = source
    return filled[-1].sum().item()


def _running_sum(size: int, device: str) -> float:
    total = torch.zeros((), device=device)
    for _ in range(2 * size):
        total += torch.from_numpy(numpy.ones(2**18, "f")).to(device).mean()
    return total.item()


def _constant(size: int, device: str) -> float:
    return torch.ones(size, 2**19, device=device)[-1, -1].item()


Job = Callable[[int, str], float]
JOBS: dict[str, Job] = {
    "An epoch over a TensorDataset": _epoch,
    "Filling a tensor row by row": _rows,
    "A running sum of host batches": _running_sum,
    "One element of a constant": _constant,
}
SIZE = 100


def _measure(job: Job, side: Side) -> list[tuple[float, float, float]]:
    """The result, the best seconds and the MB of growth, at one and at ten times the size."""
    rows = []
    with side.entered():
        job(1, side.device)
        before = status_mb("VmRSS")
        for size in (SIZE, 10 * SIZE):
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
            seconds = []
            for _ in range(2):
                start = time.perf_counter()
                result = job(size, side.device)
                seconds.append(time.perf_counter() - start)
            rows.append((result, min(seconds), status_mb("VmHWM") - before))
    return rows


def growth() -> list[Figure]:
    figures = []
    rows: list[list[str | float]] = []
    for work, job in JOBS.items():
        ours, real = (in_new_process(_measure, job, side) for side in (Side.OURS, Side.REAL))
        results, seconds, megabytes = zip(*ours, *real, strict=True)
        assert results[:2] == results[2:], f"{work}: {results}"
        rows.append([work, *seconds, *megabytes])
        # Linear growth gives 10, and quadratic growth 100. Batches are freed 64 MB at a time.
        figures += [
            at_most(15, work, "time at ten times the size / time", seconds[1] / seconds[0]),
            at_most(150, work, "MB above the real job at ten times", megabytes[1] - megabytes[3]),
        ]
    columns = [
        f"{unit}{side}" for unit in ("s", "MB") for side in ("", " ×10", " real", " real ×10")
    ]
    print(table(["Reading values", *columns], rows), flush=True)
    return figures
