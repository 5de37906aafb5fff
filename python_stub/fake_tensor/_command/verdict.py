"""Judges a run by its memory and by what it did not see, as docs/reference/verdict.md explains."""

from collections.abc import Iterator
from typing import Any

from .. import _C
from .unseen import Entry, entry

Report = dict[str, Any]

WORST_FIRST = ("does not fit", "unknown", "tight", "fits")
# How far the estimates of memory outside the allocator were from published figures.
_CONTEXT_ERROR = 256 * 2**20
_NCCL_ERROR = 768 * 2**20
# Memory that would take longer than this to fill the device counts as level.
_MOST_STEPS = 10**6
# A script that halves its work until it fits still uses more of the device than this.
_SHARE_OF_REAL_WORK = 1 / 16
_size = _C.format_bytes


def peak_of(report: Report) -> int:
    return max((device["peak_reserved"] for device in report["memory"]), default=0)


def _room(device: Report) -> int:
    return device["capacity"] - device["context"] - device["nccl"] - device["other_processes"]


def spare(device: Report) -> int:
    """A script that has recovered from running out of memory is judged by what came after."""
    return _room(device) - (device["peak_after_recovery"] or device["peak_reserved"])


def _errors(device: Report) -> tuple[int, int]:
    """How much less, and how much more, may lie outside the allocator than is estimated."""
    of_nccl = min(device["nccl"], _NCCL_ERROR)
    return of_nccl, of_nccl + _CONTEXT_ERROR * (device["context"] > 0)


def _overflows(device: Report) -> bool:
    return device["ran_out"] or spare(device) < -_errors(device)[0]


def _of_device(device: Report, steps: int, is_cut_short: bool) -> Iterator[Entry]:
    name, left, margin = device["device"], spare(device), _errors(device)[1]
    free = _room(device) - device["peak_allocated"]
    if is_cut_short and device["growth"] * _MOST_STEPS > free > 0:
        cause = (
            f"the run was cut short while the memory of {name} grew by "
            f"{_size(round(device['growth']))} with each step, so it would be full at step "
            f"{steps + int(free / device['growth']) + 1}"
        )
        yield entry("growth", "unknown", cause, "Run more steps, or find what each one keeps.")
    if is_cut_short and steps == 1 and left - device["kept_by_step"] < margin <= left:
        cause = "the run ended after one step, and the next one starts with more memory in use"
        yield entry("one step", "unknown", cause, "Run at least two steps.")
    if after := device["peak_after_recovery"]:
        cause = f"the script went on after {name} ran out of memory"
        if device["stepped_after_recovery"] or after > device["capacity"] * _SHARE_OF_REAL_WORK:
            yield entry("recovery", "fits", cause, "Check that it skipped no work.")
        else:
            cause += f", and then took no step and used only {_size(after)}"
            yield entry("recovery", "unknown", cause, "Run it with the sizes that it settled on.")
    if left < margin:
        amount = f"{_size(abs(left))} {'to spare' if left >= 0 else 'too much'}"
        cause = (
            f"{name} has {amount}, and memory outside the allocator is uncertain by {_size(margin)}"
        )
        yield entry("outside memory", "tight", cause, "Leave more room, or try it on the GPU.")


def of_process(report: Report, is_cut_short: bool) -> Iterator[Entry]:
    """The entries that follow from the figures of one process."""
    status, steps = report["exit_status"], report["time"]["steps"]
    if status != 0:
        way_out = "The figures are those up to that point."
        yield entry("failure", "unknown", f"the script ended with status {status}", way_out)
    for device in report["memory"]:
        yield from _of_device(device, steps, is_cut_short)
    if any(not made["is_size"] for made in report["assumptions"]):
        cause = "values were assumed, and code that only other values would reach did not run"
        yield entry("assumption", "fits", cause, "--assume gives other values.")
    if is_cut_short and status == 0:
        cause = f"only the first {steps} step{'s' * (steps != 1)} ran"
        yield entry("cut short", "fits", cause, "A longer batch or an evaluation may come later.")


def at_worst(report: Report, worst: Report) -> Iterator[Entry]:
    """Compares a run with one in which the assumed sizes and indices were at their worst."""
    way_out = "--assume gives the sizes of your data."
    if any(spare(device) < _errors(device)[1] for device in worst["memory"]):
        if peak_of(worst) > peak_of(report):
            cause = (
                f"the peak is {_size(peak_of(report))} with the sizes and the values that were "
                f"assumed, and {_size(peak_of(worst))} at their worst"
            )
            yield entry("assumption", "tight", cause, way_out)
    elif worst["exit_status"] != 0:
        cause = "the script fails with the assumed sizes at their worst, so that peak is not known"
        yield entry("assumption", "fits", cause, way_out)


def judged(report: Report) -> Report:
    """The same report with its verdict, and with the entries that decide it first."""
    devices = report["memory"]
    entries = sorted(report["unseen"], key=lambda each: WORST_FIRST.index(each["verdict"]))
    if full := [device["device"] for device in devices if _overflows(device)]:
        verdict, reason = "does not fit", f"{', '.join(full)} would run out of memory"
        if any(made["is_size"] for made in report["assumptions"]):
            reason += ", with sizes that depend on data as assumed"
        entries = [each for each in entries if each["kind"] != "outside memory"]
    elif entries and entries[0]["verdict"] != "fits":
        verdict, reason = entries[0]["verdict"], entries[0]["cause"]
    elif devices:
        verdict, reason = "fits", f"{_size(min(map(spare, devices)))} to spare"
        if any(each["kind"] == "cut short" for each in entries):
            reason += f", over the first {report['time']['steps']} steps"
    else:
        verdict, reason = "fits", "this rank used no GPU memory"
    has_whole_peak = report["exit_status"] == 0 and verdict != "unknown"
    fits_on = report["fits_on"] if has_whole_peak else []
    return report | {"verdict": verdict, "reason": reason, "unseen": entries, "fits_on": fits_on}
