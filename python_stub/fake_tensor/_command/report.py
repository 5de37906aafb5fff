"""What the command reports, as it stands in the JSON. docs/command.md lists the keys."""

import argparse
import math
import signal
from typing import Any

from .. import _C
from .._mode import Assumption, FakeTensorMode
from .._profile import time_error
from . import substitutes
from .steps import steps

_FORMAT_VERSION = 1
_WORST_FIRST = ("does not fit", "unknown", "fits")


def _listed(rows: dict[str, Any], key: str, unit: str) -> list[dict[str, Any]]:
    return [{key: name, unit: amount} for name, amount in rows.items()]


def _devices(mode: FakeTensorMode) -> list[dict[str, Any]]:
    """Those that the script used."""
    capacity, context = mode.gpu.memory, mode._mode.gpu.context
    devices = []
    for index in range(mode.devices):
        memory = mode.memory(index)
        refusals = mode._mode.allocator(index).stats()["num_ooms"]
        if memory.peak_reserved or refusals:
            peak = mode.memory_at_peak(index)
            devices.append(
                {
                    "device": f"cuda:{index}",
                    "peak_allocated": memory.peak_allocated,
                    "peak_reserved": memory.peak_reserved,
                    "capacity": capacity,
                    "context": context,
                    "fits": memory.peak_reserved + context <= capacity and not refusals,
                    "at_peak": peak.categories,
                    "peak_op": peak.op,
                    "peak_location": peak.location,
                    "modules": _listed(peak.modules, "module", "bytes"),
                    "lines": _listed(peak.lines, "location", "bytes"),
                }
            )
    return devices


def _verdict(mode: FakeTensorMode, devices: list[dict[str, Any]], status: int) -> tuple[str, str]:
    """It comes with its reason. A run that stopped short proves an overflow, but no fit."""
    assumed = ", with sizes that depend on data as assumed" * any(
        made.is_size for made in mode.assumptions
    )
    if full := [device["device"] for device in devices if not device["fits"]]:
        return "does not fit", f"{', '.join(full)} would run out of memory{assumed}"
    if status != 0:
        return "unknown", f"the script ended with status {status}"
    if steps.has_optimizer and steps.taken == 0:
        return "unknown", "the script built an optimizer and never stepped"
    if not devices:
        return "fits", "the script used no GPU memory"
    spare = min(each["capacity"] - each["context"] - each["peak_reserved"] for each in devices)
    after = f", over the first {steps.taken} steps" if steps.taken == steps.limit else ""
    return "fits", f"{_C.format_bytes(spare)} to spare{after}{assumed}"


def _time(mode: FakeTensorMode) -> dict[str, Any]:
    whole = mode.estimated_time()
    return {
        "seconds": whole.seconds,
        "flops": whole.flops,
        "bytes_communicated": whole.bytes_communicated,
        "steps": steps.taken,
        "per_step": steps.last_step(),
        "modules": _listed(whole.modules, "module", "seconds"),
        "error": time_error(mode.gpu.name),
    }


def _assumption_fields(made: Assumption) -> dict[str, Any]:
    is_json = not isinstance(made.answer, complex) and math.isfinite(made.answer)
    return made._asdict() | {"answer": made.answer if is_json else str(made.answer)}


def _holding(devices: list[dict[str, Any]]) -> list[str]:
    """The known GPUs with room for the peak, the smallest first."""
    needed = max((device["peak_reserved"] for device in devices), default=0)
    rooms = {name: _C.Gpu(name).memory - _C.Gpu(name).context for name in _C.gpu_profiles()}
    return sorted((name for name in rooms if rooms[name] >= needed), key=rooms.__getitem__)


def measure(mode: FakeTensorMode, options: argparse.Namespace, status: int) -> dict[str, Any]:
    """The report of one process."""
    devices = _devices(mode)
    verdict, reason = _verdict(mode, devices, status)
    profiler = mode._mode.profiler
    transfers = [
        row._asdict() | {"source": str(row.source), "destination": str(row.destination)}
        for row in mode.transfers
    ]
    return {
        "version": _FORMAT_VERSION,
        "script": options.script,
        "exit_status": status,
        "verdict": verdict,
        "reason": reason,
        "gpu": mode.gpu._asdict(),
        "devices": mode.devices,
        "memory": devices,
        "fits_on": _holding(devices) if status == 0 and verdict != "unknown" else [],
        "time": _time(mode),
        "transfers": transfers,
        "assumptions": [_assumption_fields(row) for row in mode.assumptions],
        "notes": sorted(substitutes.notes),
        "timeline": {
            "memory": {x["device"]: profiler.memory_samples(int(x["device"][5:])) for x in devices},
            "transfers": profiler.transfer_events(),
        },
    }


def of_crash(options: argparse.Namespace, status: int) -> dict[str, Any]:
    mode = FakeTensorMode(gpu=options.gpu, devices=options.devices, profile=True)
    cause = signal.strsignal(status - 128) if 128 < status < 128 + signal.NSIG else None
    reason = (
        f"native code ended the process ({cause or f'status {status}'}), and its figures are lost"
    )
    return measure(mode, options, status) | {"verdict": "unknown", "reason": reason, "fits_on": []}


def _peak(report: dict[str, Any]) -> int:
    return max((device["peak_reserved"] for device in report["memory"]), default=0)


def of_job(reports: list[dict[str, Any]], options: argparse.Namespace) -> dict[str, Any]:
    """That of the worst rank, with a line on each."""
    worst = min(reports, key=lambda each: (_WORST_FIRST.index(each["verdict"]), -_peak(each)))
    places = [row["location"] for each in reports for row in each["assumptions"]]
    notes = worst["notes"] + [
        f"--assume had no use, since nothing was assumed at {place[1:]}"
        for place, _ in options.assume
        if not any(location.endswith(place) for location in places)
    ]
    ranks = [
        {key: each[key] for key in ("rank", "verdict", "reason", "exit_status")}
        | {"peak_reserved": _peak(each)}
        for each in reports
        if each["rank"] is not None
    ]
    return worst | {
        "exit_status": next((each["exit_status"] for each in reports if each["exit_status"]), 0),
        "ranks": ranks,
        "notes": notes,
    }
