"""The report's estimate of time, with its parts and its range."""

from typing import Any

from .. import _C
from .._mode import FakeTensorMode
from .steps import Totals, steps, totals_of

# A job whose GPU waits for launches for this share of its time runs at the speed of its CPU.
_HOST_SHARE = 0.2
# For each kind of job: the GPUs on which such jobs were published, as their names begin, and how
# far off the estimate may be. docs/reference/time.md derives them.
_ERRORS: dict[str, tuple[tuple[str, ...], float]] = {
    "training": (
        ("NVIDIA A100", "NVIDIA H100 80GB", "NVIDIA GeForce RTX 4090", "Tesla V100"),
        0.14,
    ),
    "inference": (
        ("NVIDIA A100", "NVIDIA GeForce RTX 4090", "NVIDIA GeForce RTX 5090", "Tesla T4"),
        0.2,
    ),
    "host-bound": (("",), 0.35),
}


def _span(totals: Totals) -> dict[str, Any]:
    seconds, flops, communicated, at_peak, *parts = totals
    return {
        "seconds": seconds,
        "flops": flops,
        "bytes_communicated": communicated,
        "parts": {name: max(each, 0.0) for name, each in zip(_C.PARTS, parts, strict=True)},
        "utilization": at_peak / seconds if seconds else 0.0,
    }


def range_of(span: dict[str, Any], gpu_name: str) -> tuple[list[float] | None, str]:
    """Where the real time is likely to lie, and a phrase on what that rests on."""
    seconds, parts = span["seconds"], span["parts"]
    kind = "training" if parts["backward"] else "inference"
    if parts["host"] > _HOST_SHARE * seconds:
        kind = "host-bound"
    gpus, error = _ERRORS[kind]
    if not gpu_name.startswith(gpus):
        return None, f"there is no published {kind} job on this GPU to go by"
    return [seconds / (1 + error), seconds / (1 - error)], f"by published {kind} jobs"


def of(mode: FakeTensorMode) -> dict[str, Any]:
    whole, typical = _span(totals_of(mode._mode)), steps.typical()
    per_step = _span(typical) if typical else None
    limits, basis = range_of(per_step or whole, mode.gpu.name)
    modules = mode.estimated_time().modules
    return whole | {
        "steps": steps.taken,
        "per_step": per_step,
        "range": limits,
        "error": basis,
        "network": f"{mode._mode.clock.network:g}Gb/s",
        "modules": [{"module": name, "seconds": seconds} for name, seconds in modules.items()],
    }
