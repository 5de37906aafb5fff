"""The command's report: as text, as JSON and as a Chrome trace."""

import dataclasses
import linecache
import os
import textwrap
from collections import Counter
from typing import Any

from .. import _C
from .._machine import Transfer
from .._mode import Assumption, FakeTensorMode
from .steps import steps

_FORMAT_VERSION = 1
_MAX_ROWS_SHOWN = 10
_MAX_SOURCE_SHOWN = 60


@dataclasses.dataclass
class Run:
    mode: FakeTensorMode
    script: str
    skipped: dict[str, str]
    """For each checkpoint that was left alone, what would have been done to it."""
    notes: set[str]
    status: int = 0


def _short(text: str) -> str:
    """Takes a line that starts with a path."""
    _, is_installed, inside = text.partition(f"{os.sep}site-packages{os.sep}")
    return f"...{os.sep}{inside}" if is_installed else text.removeprefix(os.getcwd() + os.sep)


def _with_source(line: str, location: str) -> str:
    file, _, number = location.rpartition(":")
    source = linecache.getline(file, int(number)).strip() if location else ""
    return f"{line}  # {textwrap.shorten(source, _MAX_SOURCE_SHOWN)}" if source else line


def _section(title: str, lines: list[str], limit: int = _MAX_ROWS_SHOWN) -> list[str]:
    if len(lines) > limit:
        lines[limit:] = [f"and {len(lines) - limit} more, which --json lists"]
    return [f"{title}:", *(f"  {line}" for line in lines)] if lines else [f"{title}: none"]


def _memory_line(device: dict[str, Any]) -> str:
    keys = ("peak_allocated", "peak_reserved", "capacity", "context")
    allocated, reserved, capacity, context = (_C.format_bytes(device[key]) for key in keys)
    verdict = "fits" if device["fits"] else "DOES NOT FIT"
    return (
        f"{device['device']}: {allocated} allocated, {reserved} reserved, of {capacity}: {verdict}"
        f" with {context} for the CUDA context"
    )


def _assumption_lines(assumptions: list[Assumption]) -> list[str]:
    """Those that differ only in their cause share a line."""
    counts: Counter[tuple[str, str]] = Counter()
    for made in assumptions:
        what = "a size of " if made.is_size else ""
        line = f"{_short(made.location)}: {made.op} gave {what}{made.answer}"
        counts[line, made.location] += made.times
    return [
        _with_source(f"{line} ({times} calls)" if times > 1 else line, location)
        for (line, location), times in counts.most_common()
    ]


def _devices(run: Run) -> list[dict[str, Any]]:
    """Those that the script used."""
    capacity, context = run.mode.gpu.memory, run.mode._mode.gpu.context
    devices = []
    for index in range(run.mode.devices):
        memory = run.mode.memory(index)
        refusals = run.mode._mode.allocator(index).stats()["num_ooms"]
        if memory.peak_reserved or refusals:
            devices.append(
                {
                    "device": f"cuda:{index}",
                    "peak_allocated": memory.peak_allocated,
                    "peak_reserved": memory.peak_reserved,
                    "capacity": capacity,
                    "context": context,
                    "fits": memory.peak_reserved + context <= capacity and not refusals,
                }
            )
    return devices


def _verdict(run: Run) -> tuple[str, str]:
    """It comes with its reason. A run that stopped short proves an overflow, but no fit."""
    devices = _devices(run)
    if full := [device["device"] for device in devices if not device["fits"]]:
        reason = f"{', '.join(full)} would run out of memory"
        if any(made.is_size for made in run.mode.assumptions):
            reason += ", with sizes that depend on data as assumed"
        return "does not fit", reason
    if run.status != 0:
        return "unknown", f"the script ended with status {run.status}"
    if steps.has_optimizer and steps.taken == 0:
        return "unknown", "the script built an optimizer and never stepped"
    if not devices:
        return "fits", "the script used no GPU memory"
    spare = min(each["capacity"] - each["context"] - each["peak_reserved"] for each in devices)
    after = f", over the first {steps.taken} steps" if steps.taken == steps.limit else ""
    return "fits", f"{_C.format_bytes(spare)} to spare{after}"


def as_text(run: Run) -> str:
    mode = run.mode
    transfers = sorted(mode.transfers, key=lambda row: (-row.bytes, -row.times))
    copies = [row for row in transfers if row.kind != "synchronization"]
    waits = [row for row in transfers if row.kind == "synchronization"]
    waits.sort(key=lambda row: -row.times)
    ending = f"exit status {run.status}" + (", so the figures may be partial" if run.status else "")
    lines = [
        f"\nfake-tensor: {run.script} on {mode.devices} x {mode.gpu.name}, {ending}",
        "Verdict: {} ({})".format(*_verdict(run)),
        *_section("Peak memory", [_memory_line(row) for row in _devices(run)], mode.devices),
        *_section("Transfers", [_with_source(_short(str(row)), row.location) for row in copies]),
        *_section(
            "Synchronizations", [_with_source(_short(str(row)), row.location) for row in waits]
        ),
        *_section("Assumptions", _assumption_lines(mode.assumptions)),
        *_section(
            "Skipped checkpoint writes",
            [f"{_short(path)} ({action})" for path, action in run.skipped.items()],
        ),
        *(f"Note: {note}." for note in sorted(run.notes)),
    ]
    return "\n".join(lines)


def _transfer_fields(transfer: Transfer) -> dict[str, Any]:
    devices = {"source": str(transfer.source), "destination": str(transfer.destination)}
    return transfer._asdict() | devices


def _assumption_fields(made: Assumption) -> dict[str, Any]:
    # JSON has no complex numbers.
    answer = str(made.answer) if isinstance(made.answer, complex) else made.answer
    return made._asdict() | {"answer": answer}


def as_json(run: Run) -> dict[str, Any]:
    verdict, reason = _verdict(run)
    return {
        "version": _FORMAT_VERSION,
        "script": run.script,
        "exit_status": run.status,
        "verdict": verdict,
        "reason": reason,
        "gpu": run.mode.gpu._asdict(),
        "devices": run.mode.devices,
        "memory": _devices(run),
        "transfers": [_transfer_fields(row) for row in run.mode.transfers],
        "assumptions": [_assumption_fields(row) for row in run.mode.assumptions],
        "skipped_writes": [{"path": path, "action": deed} for path, deed in run.skipped.items()],
        "notes": sorted(run.notes),
    }


def as_trace(run: Run) -> dict[str, Any]:
    """Each GPU is a process with two counters, and each transfer an instant on its GPU."""
    machine = run.mode._mode
    events: list[dict[str, Any]] = []

    def add(phase: str, name: str, index: int, time: float, details: dict[str, Any]) -> None:
        place = {"pid": index + 1, "tid": index + 1}  # zero is the kernel's
        events.append({"ph": phase, "name": name, "ts": time, **place, "args": details})

    for time, index, allocated, reserved in machine.memory_samples():
        add("C", "memory", index, time, {"allocated": allocated, "reserved": reserved})
    moments = machine.transfer_events()
    rows = run.mode.transfers
    for time, position, size in moments:
        row = rows[position]._replace(bytes=size, times=1)
        gpu = row.source if row.source.type == "cuda" else row.destination
        add("i", row.kind, gpu.index, time, _transfer_fields(row))
    for index in sorted({event["pid"] - 1 for event in events}):
        add("M", "process_name", index, 0, {"name": f"cuda:{index}"})
    return {"traceEvents": sorted(events, key=lambda event: event["ts"]), "displayTimeUnit": "ms"}
