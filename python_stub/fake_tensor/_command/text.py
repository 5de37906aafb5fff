"""The report as one screen of text, with the verdict first."""

import linecache
import os
import re
import textwrap
from collections import Counter, defaultdict
from typing import Any

import torch

from .. import _C
from .._machine import Transfer

_ROWS_SHOWN = 3
_MAX_SOURCE_SHOWN = 60

Report = dict[str, Any]


def short(text: str) -> str:
    """Takes a line that starts with a path."""
    _, is_installed, inside = text.partition(f"{os.sep}site-packages{os.sep}")
    return f"...{os.sep}{inside}" if is_installed else text.removeprefix(os.getcwd() + os.sep)


def source_at(location: str) -> str:
    file, _, number = location.rpartition(":")
    return linecache.getline(file, int(number)).strip() if number.isdecimal() else ""


def _with_source(line: str, location: str) -> str:
    source = source_at(location)
    return f"{line}  # {textwrap.shorten(source, _MAX_SOURCE_SHOWN)}" if source else line


def _section(title: str, lines: list[str], limit: int = _ROWS_SHOWN) -> list[str]:
    if len(lines) > limit:
        title += f" ({limit} of {len(lines)}, all of which --json lists)"
    return [f"{title}:", *(f"  {line}" for line in lines[:limit])] if lines else []


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def by_layer(rows: list[Report], unit: str) -> list[tuple[str, Any]]:
    """The modules of a repeated block count as one, such as "layers.*.mlp"."""
    totals: Counter[str] = Counter()
    for row in rows:
        totals[re.sub(r"\.\d+(?=\.|$)", ".*", row["module"])] += row[unit]
    return totals.most_common()


def _memory_lines(report: Report) -> list[str]:
    devices = sorted(report["memory"], key=lambda device: -device["peak_reserved"])
    lines = []
    for device in devices:
        keys = ("peak_allocated", "peak_reserved", "capacity", "context")
        allocated, reserved, capacity, context = (_C.format_bytes(device[key]) for key in keys)
        lines.append(
            f"{device['device']}: {allocated} allocated, {reserved} reserved, of {capacity}: "
            f"{'fits' if device['fits'] else 'DOES NOT FIT'} with {context} for the CUDA context"
        )
    lines = _section("Peak memory", lines)
    for device in devices[:1]:
        place = device["peak_location"]
        lines.append(
            _with_source(
                f"At the peak of {device['device']}, in {device['peak_op']} at {short(place)}",
                place,
            )
        )
        holders = [
            sorted(device["at_peak"].items(), key=lambda row: -row[1]),
            by_layer(device["modules"], "bytes")[:_ROWS_SHOWN],
            [(short(row["location"]), row["bytes"]) for row in device["lines"][:_ROWS_SHOWN]],
        ]
        texts = (
            ", ".join(f"{name} {_C.format_bytes(n)}" for name, n in rows if n) for rows in holders
        )
        lines += [f"  {text}" for text in texts if text]
    if devices and report["verdict"] != "unknown" and report["exit_status"] == 0:
        names = report["fits_on"]
        every = len(names) == len(_C.gpu_profiles())
        lines.append(
            f"Room for it: {'every known GPU' if every else ', '.join(names) or 'no known GPU'}"
        )
    return lines


def time_lines(report: Report) -> list[str]:
    time = report["time"]
    if not time["seconds"]:
        return []
    span = time["per_step"] or time
    line = (
        f"Estimated time: {duration(span['seconds'])}{' for each step' if time['per_step'] else ''}"
    )
    line += f", {span['flops'] / 1e12:.3g} TFLOPs"
    if span["bytes_communicated"]:
        line += f", {_C.format_bytes(span['bytes_communicated'])} communicated"
    total = time["seconds"]
    costliest = [
        f"{name} {s / total:.0%}" for name, s in by_layer(time["modules"], "seconds")[:_ROWS_SHOWN]
    ]
    return [
        f"{line} ({time['error']})",
        *([f"  {', '.join(costliest)}"] if costliest else []),
        "  The script's own wall-clock figures, such as tokens per second, mean nothing here.",
    ]


def transfer_lines(report: Report, waits: bool) -> list[str]:
    rows = [row for row in report["transfers"] if (row["kind"] == "synchronization") == waits]
    rows.sort(key=lambda row: (-row["times" if waits else "bytes"], -row["times"]))
    devices = ({key: torch.device(row[key]) for key in ("source", "destination")} for row in rows)
    return [
        _with_source(short(str(Transfer(**row | own))), row["location"])
        for row, own in zip(rows, devices, strict=True)
    ]


def _assumption_lines(assumptions: list[Report]) -> list[str]:
    """Those of one operator on one line share a row."""
    groups = defaultdict(list)
    for made in assumptions:
        groups[made["location"], made["op"], made["is_size"]].append(made)
    lines = []
    for (location, op, is_size), rows in groups.items():
        answers = list(dict.fromkeys(str(row["answer"]) for row in rows))
        given = ", ".join(answers[:3] + ["..."] * (len(answers) > 3))
        times = sum(row["times"] for row in rows)
        line = f"{short(location)}: {op} gave {'a size of ' * is_size}{given}"
        lines.append(
            (
                not is_size,
                -times,
                _with_source(f"{line} ({times} calls)" if times > 1 else line, location),
            )
        )
    return [line for *_, line in sorted(lines)]


def _file_lines(report: Report) -> list[str]:
    """What happened in the user's own folder comes first, before the caches of libraries."""
    dropped = sorted(report["skipped_writes"], key=lambda x: not x["path"].startswith(os.getcwd()))
    rows = [f"{short(row['path'])} ({row['action']})" for row in dropped]
    return [
        *_section("Kept", list(map(short, report["kept_writes"]))),
        *_section(f"Written only to {report['outputs']}", rows),
    ]


def as_text(report: Report) -> str:
    status = report["exit_status"]
    ending = f"exit status {status}" + (", so the figures may be partial" if status else "")
    lines = [f"\nVerdict: {report['verdict']} ({report['reason']})"]
    if "largest_fit" in report:
        lines.append(
            f"Largest fit: {report['largest_fit'] or 'none'}, from {len(report['tried'])} runs"
        )
    machine = f"{report['devices']} x {report['gpu']['name']}"
    lines.append(f"fake-tensor: {report['script']} on {machine}, {ending}")
    if len(report["ranks"]) > 1:
        ranks = (
            f"{x['rank']} {x['verdict']} ({_C.format_bytes(x['peak_reserved'])})"
            for x in report["ranks"]
        )
        lines.append(f"Ranks: {', '.join(ranks)}")
    lines += [
        *_memory_lines(report),
        *time_lines(report),
        *_section("Transfers", transfer_lines(report, waits=False)),
        *_section("Synchronizations", transfer_lines(report, waits=True)),
        *_section("Assumptions", _assumption_lines(report["assumptions"])),
        *_file_lines(report),
        *(f"Note: {note}." for note in report["notes"]),
    ]
    return "\n".join(lines)
