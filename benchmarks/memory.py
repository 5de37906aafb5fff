"""Resident memory while a large model is saved, and over a long run."""

import gc
import re
import tempfile
from pathlib import Path

import torch
from torch import nn

from benchmarks.report import Figure, at_most
from benchmarks.sides import Side, in_new_process

WIDTH, LAYERS = 4096, 34  # 2.3 GB in float32
OPERATORS = 10_000_000


def status_mb(field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found is not None
    return int(found[1]) / 1000


def _model(device: str) -> nn.Module:
    return nn.Sequential(*(nn.Linear(WIDTH, WIDTH, False, device) for _ in range(LAYERS)))


def _write_checkpoint(path: Path) -> None:
    weights = {f"{n}.weight": torch.full((WIDTH, WIDTH), n + 0.5) for n in range(LAYERS)}
    torch.save(weights, path)


def _growth_while_saving(folder: Path, dtype: torch.dtype) -> float:
    with Side.OURS.entered():
        model = _model("cuda")
        model.load_state_dict(torch.load(folder / "checkpoint.pt", mmap=True))
        example = torch.ones(1, WIDTH, device="cuda", dtype=dtype)
        program = torch.export.export(model.to(dtype), (example,))
        before = status_mb("VmRSS")
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        torch.export.save(program, folder / "model.pt2")
        growth = status_mb("VmHWM") - before
    archive = torch._C.PyTorchFileReader(str(folder / "model.pt2"))
    last = bytearray(archive.get_record(f"data/weights/weight_{LAYERS - 1}"))
    expected = torch.full((WIDTH * WIDTH,), LAYERS - 0.5, dtype=dtype)
    assert torch.equal(torch.frombuffer(last, dtype=dtype), expected)
    return growth


def saving() -> list[Figure]:
    # Not in the usual place for temporary files, which may itself be memory.
    with tempfile.TemporaryDirectory(dir=".") as name:
        folder = Path(name)
        in_new_process(_write_checkpoint, folder / "checkpoint.pt")
        return [
            at_most(
                round(2 * WIDTH * WIDTH * dtype.itemsize / 1e6 + 100),
                f"Saving a mapped 2.3 GB checkpoint as {dtype}",
                "MB of resident growth",
                in_new_process(_growth_while_saving, folder, dtype),
            )
            for dtype in (torch.float32, torch.float16)
        ]


def _growth_in_long_run() -> float:
    with Side.OURS.entered():
        steps = torch.zeros((), device="cuda")
        rounds = OPERATORS // 5
        for size in range(1, rounds + 1):
            result = torch.ones(size, 2, device="cuda").t().relu().sum(0)
            steps.add_(1)
            if size == rounds // 10:
                gc.collect()
                early = status_mb("VmRSS")
        Side.OURS.check(result, (rounds,), "cuda:0")
        assert steps.item() == rounds
    return status_mb("VmRSS") - early


def long_run() -> list[Figure]:
    growth = in_new_process(_growth_in_long_run)
    work = "Ten million operators with ever-new shapes"
    return [at_most(5, work, "MB of resident growth after the first million", growth)]
