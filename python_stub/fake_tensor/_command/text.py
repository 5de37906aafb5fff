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

_ROWS_SHOWN = 2
_GPUS_SHOWN = 4
_NOTABLE_HOST_MEMORY = 2 * 2**30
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
    """A single row stands on the line of its title."""
    if len(lines) > limit:
        title += f" ({limit} of {len(lines)})"
    if len(shown := lines[:limit]) == 1:
        return [f"{title}: {shown[0]}"]
    return [f"{title}:", *(f"  {line}" for line in shown)] if lines else []


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def by_layer(rows: list[Report], unit: str) -> list[tuple[str, Any]]:
    """The modules of a repeated block count as one, such as "layers.*.mlp"."""
    totals: Counter[str] = Counter()
    for row in rows:
        totals[re.sub(r"\.\d+(?=\.|$)", ".*", row["module"])] += row[unit]
    return totals.most_common()


def _memory_line(device: Report) -> str:
    keys = ("peak_allocated", "peak_reserved", "capacity", "context", "nccl")
    allocated, reserved, capacity, context, nccl = (_C.format_bytes(device[key]) for key in keys)
    return (
        f"{device['device']}: {allocated} allocated, {reserved} reserved, of {capacity}"
        f"{'' if device['fits'] else ': DOES NOT FIT'}. Outside that: {context} of context"
        + f", {nccl} for NCCL" * bool(device["nccl"])
        + f", {_C.format_bytes(device['other_processes'])} for other processes"
        * bool(device["other_processes"])
    )


def _room_lines(report: Report) -> list[str]:
    if not report["memory"] or report["verdict"] == "unknown" or report["exit_status"] != 0:
        return []
    names = report["fits_on"]
    larger = f" and {len(names) - _GPUS_SHOWN} larger ones" if len(names) > _GPUS_SHOWN else ""
    listed = ", ".join(names[:_GPUS_SHOWN]) + larger if names else "no known GPU"
    return [f"Room for it: {'every known GPU' if len(names) == len(_C.gpu_profiles()) else listed}"]


def _host_lines(report: Report) -> list[str]:
    if report["host_memory"] < _NOTABLE_HOST_MEMORY:
        return []
    which = " for the largest process" * (len(report["ranks"]) > 1)
    return [f"Host memory: about {_C.format_bytes(report['host_memory'])}{which}"]


def _peak_lines(device: Report) -> list[str]:
    place = device["peak_location"]
    holders = [
        sorted(device["at_peak"].items(), key=lambda row: -row[1])[:4],
        by_layer(device["modules"], "bytes")[:_ROWS_SHOWN],
    ]
    texts = (", ".join(f"{name} {_C.format_bytes(n)}" for name, n in rows if n) for rows in holders)
    heading = f"At the peak of {device['device']}, in {device['peak_op']} at {short(place)}"
    return [_with_source(heading, place), *(f"  {text}" for text in texts if text)]


def time_lines(report: Report) -> list[str]:
    time = report["time"]
    if not time["seconds"]:
        return []
    span = time["per_step"] or time
    which = {0: "", 1: " up to the end of the first step"}.get(time["steps"], " for each step")
    limits = "{} to {}, ".format(*map(duration, time["range"])) if time["range"] else ""
    names = {"communication": "exposed communication", "host": "waiting for the host"}
    shares = (
        (names.get(x, x), seconds / (span["seconds"] or 1)) for x, seconds in span["parts"].items()
    )
    work = f"{span['flops'] / 1e12:.3g} TFLOPs, {span['utilization']:.0%} of the GPU's peak"
    if span["bytes_communicated"]:
        work += f". {_C.format_bytes(span['bytes_communicated'])} communicated"
        work += f", with {time['network']} for each GPU between nodes"
    return [
        f"Estimated time: {duration(span['seconds'])}{which} ({limits}{time['error']})",
        "  " + ", ".join(f"{name} {share:.0%}" for name, share in shares if share >= 0.005),
        f"  {work}",
    ]


def unseen_lines(report: Report) -> list[str]:
    here = os.getcwd() + os.sep
    return [f"{x['cause']}. {x['way_out']}".strip().replace(here, "") for x in report["unseen"]]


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
    lines = [
        f"\nVerdict: {report['verdict']} ({report['reason'].replace(os.getcwd() + os.sep, '')})"
    ]
    not_seen = unseen_lines(report)
    if not_seen and report["unseen"][0]["cause"] == report["reason"]:
        lines += [f"  {way_out}" for way_out in [report["unseen"][0]["way_out"]] if way_out]
        del not_seen[0]
    if "largest_fit" in report:
        steps = report["time"]["steps"]
        basis = f"which ran for {steps} steps" if steps else "which ran to its end"
        found = f"{report['largest_fit']}, {basis}" if report["largest_fit"] else "none"
        lines.append(f"Largest fit: {found} ({len(report['tried'])} runs)")
    devices = sorted(report["memory"], key=lambda device: -device["peak_reserved"])
    machine = f"{report['devices']} x {report['gpu']['name']}"
    lines += _section(f"Peak on {machine}", list(map(_memory_line, devices)))
    if len(report["ranks"]) > 1:
        ranks = (
            f"{x['rank']} {x['verdict']} ({_C.format_bytes(x['peak_reserved'])})"
            for x in report["ranks"]
        )
        lines.append(f"Ranks: {', '.join(ranks)}")
    causes = {each["cause"] for each in report["unseen"]}
    lines += [
        *time_lines(report),
        *_room_lines(report),
        *_host_lines(report),
        *_section("Not seen", not_seen, limit=5),
        "",
        *(line for device in devices[:1] for line in _peak_lines(device)),
        *_section("Transfers", transfer_lines(report, waits=False), limit=1),
        *_section("Synchronizations", transfer_lines(report, waits=True)),
        *_section("Assumptions", _assumption_lines(report["assumptions"])),
        *_file_lines(report),
        *(f"Note: {note}." for note in report["notes"] if note not in causes),
    ]
    return "\n".join(lines).rstrip()
