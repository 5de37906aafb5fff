"""What the command reports, as it stands in the JSON. docs/reference/command.md lists the keys."""

import argparse
import os
import resource
import signal
import time

from .. import _C
from .._mode import Assumption, FakeTensorMode
from . import processes, sharing, unseen, visible_devices
from .steps import growth, steps
from .unseen import Report

# As in the causes that the library gives. A loss rests on random weights, and is no draw itself.
_RANDOM, _LEARNED = "random draws", "computed from weights"
_MOST_RANKS_NAMED = 8


def is_chance(made: Assumption) -> bool:
    """Whether it stands for a random number on a GPU, such as the one that drops a layer."""
    is_drawn = _RANDOM in made.cause and _LEARNED not in made.cause
    return is_drawn and not made.is_size and type(made.answer) in (float, bool)


def _from_steps(mode: FakeTensorMode, index: int, died_of_memory: bool) -> Report:
    """What only the script's steps and its end tell of a device."""
    has_refused = mode._mode.refusals(index) > 0
    recovered = steps.peak_since_refusal(index) if has_refused and not died_of_memory else 0
    kept = [end.allocated[index] for end in steps.ends]
    tensors = [end.tensors[index] for end in steps.ends]
    # The peak of the first step lacks the optimizer's state.
    peaks = [end.peaks[index] for end in steps.ends][1:]
    return {
        "ran_out": has_refused and not recovered,
        "peak_after_recovery": recovered or None,
        "kept_by_step": kept[-1] if kept else 0,
        "growth": max(growth(kept, tensors), growth(peaks, tensors[1:])),
        "stepped_after_recovery": steps.has_stepped_since_refusal(index),
    }


def peak_of(report: Report) -> int:
    return max((device["peak_reserved"] for device in report["memory"]), default=0)


def judged(report: Report) -> Report:
    """The same report with its verdict, and with the entries that decide it first."""
    return report | _C.judge(for_users(report))


def used_devices(mode: FakeTensorMode) -> list[int]:
    every = range(mode.devices)
    return [x for x in every if mode.memory(x).peak_reserved or mode._mode.refusals(x)]


def begin_life() -> Report:
    """What is known of a process as it joins the machine."""
    ancestors = list(processes.ancestors(os.getpid()))
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {"start": time.monotonic(), "ancestors": ancestors, "resident": resident}


def measure(
    mode: FakeTensorMode,
    options: argparse.Namespace,
    status: int,
    died_of_memory: bool,
    life: Report,
) -> Report:
    """The figures of one process, which has no verdict yet."""
    used, profiler = used_devices(mode), mode._mode.profiler
    known = [_from_steps(mode, x, died_of_memory) if x in used else {} for x in range(mode.devices)]
    measured = _C.measure(mode._mode, options.script, life["resident"], known)
    gpus = {f"cuda:{x}": visible_devices.name_of(x, options.devices) for x in used}
    return measured | {
        "exit_status": status,
        "devices": mode.devices,
        # The command takes these out.
        "process": os.getpid(),
        "size": 1,
        "life": life
        | {"end": time.monotonic(), "reserved": profiler.reserved_over_time(), "gpus": gpus},
        "has_optimizer": steps.has_optimizer,
        "is_cut_short": steps.is_cut_short,
        "could_be_worse": mode._mode.could_be_worse or any(map(is_chance, mode.assumptions)),
        "step_of_peak": steps.of_peak(),
        "timeline": {
            "memory": _C.memory_over_time(mode._mode, measured),
            "transfers": profiler.transfer_events(),
            "waits": profiler.waits_for_ranks() if options.trace else [],
        },
    }


def of_launcher(options: argparse.Namespace, status: int) -> Report:
    """For a process that was not on the machine, such as a shell."""
    mode = FakeTensorMode(gpu=options.gpu, devices=options.devices, profile=True)
    return measure(mode, options, status, False, begin_life() | {"resident": 0})


def of_crash(options: argparse.Namespace, status: int) -> Report:
    how = signal.strsignal(status - 128) if 128 < status < 128 + signal.NSIG else f"status {status}"
    cause = f"native code ended the process ({how}), and its figures are lost"
    return of_launcher(options, status) | {"unseen": [unseen.entry("crash", "unknown", cause)]}


def _has_room(gpu: _C.Gpu, report: Report) -> bool:
    card = {"capacity": gpu.memory, "context": gpu.context}
    return all(_C.spare(device | card) >= 0 for device in report["memory"])


def _left_out(reports: list[Report]) -> list[unseen.Entry]:
    size = max(each["size"] for each in reports if each["rank"] is not None or each is reports[0])
    ran = sorted({each["rank"] for each in reports if each["rank"] is not None})
    if not 0 < len(ran) < size:
        return []
    named = ", ".join(map(str, ran[:_MOST_RANKS_NAMED])) + " and more" * (
        len(ran) > _MOST_RANKS_NAMED
    )
    cause = (
        f"of {size} ranks, {named} ran, and each other one was taken to be like the first of its "
        "group that did"
    )
    return [unseen.entry("substitute", "fits", cause, "--ranks chooses those that run.")]


def _badness(report: Report) -> tuple[int, bool, bool, int]:
    """Least for the worst. A launcher fails, or a rank is terminated, for another's sake."""
    is_bystander = not report["memory"] and report["rank"] is None
    order = _C.WORST_FIRST.index(report["verdict"])
    return order, is_bystander, report["exit_status"] > 128, -peak_of(report)


def _of_process(report: Report, is_interrupted: bool) -> Report:
    added = unseen.added_by(report["process"])
    for device in report["memory"]:
        device["fits"] = _C.fits(device)
    if any(device["other_processes"] for device in report["memory"]):
        report["fits_on"] = [name for name in report["fits_on"] if _has_room(_C.Gpu(name), report)]
    if report["exit_status"] != 0:  # the error may be the very one that ended the script
        added = [each for each in added if each["kind"] != "caught error"]
    is_cut_short = report["is_cut_short"] or is_interrupted
    entries = [*report["unseen"], *_C.entries_of(for_users(report), is_cut_short), *added]
    return judged(report | {"unseen": entries})


def of_job(reports: list[Report], options: argparse.Namespace, is_interrupted: bool) -> Report:
    """That of the worst rank, with a line on each and with what any of them did not see."""
    sharing.add_up(reports)
    hung = [each for each in reports if any(x["kind"] == "hang" for x in each["unseen"])]
    if any(0 < x["exit_status"] < 128 and x["rank"] is not None and x not in hung for x in reports):
        for each in hung:  # it only waited for a rank that had failed
            each.update(unseen=[], exit_status=128 + signal.SIGTERM)
    reports = [_of_process(each, is_interrupted) for each in reports]
    worst = min(reports, key=_badness)
    if not worst["memory"] and worst["rank"] is None:  # its verdict stands, with another's figures
        worst = max(reports, key=peak_of) | {"unseen": worst["unseen"]}
    entries = [
        *unseen.added_by(None),
        *processes.not_followed(),
        *worst["unseen"],
        *_left_out(reports),
    ]
    if is_interrupted:
        entries.insert(0, unseen.entry("interrupt", "unknown", "the run was interrupted"))
    for each in (entry for report in reports for entry in report["unseen"]):
        if each["kind"] not in {known["kind"] for known in entries}:
            entries.append(each)
    if not any(each["memory"] for each in reports):
        entries.append(_C.entry_for_no_gpu())

    places = [row["location"] for each in reports for row in each["assumptions"]]
    notes = [each["cause"] for each in entries if each["kind"] == "substitute"] + [
        f"--assume had no use, since nothing was assumed at {place[1:]}"
        for place, _ in options.assume
        if not any(location.endswith(place) for location in places)
    ]
    if options.max_steps and not any(each["has_optimizer"] for each in reports):
        notes.append("--max-steps had no effect, since the script has no torch.optim optimizer")
    # A launch line may run several jobs in turn, and then each rank has its worst.
    by_rank = {each["rank"]: each for each in sorted(reports, key=_badness, reverse=True)}
    ranks = [
        {key: each[key] for key in ("rank", "verdict", "reason", "exit_status", "host_memory")}
        | {"peak_reserved": peak_of(each)}
        for each in (by_rank[rank] for rank in sorted(by_rank.keys() - {None}))
    ]
    statuses = [x["exit_status"] for x in reports if x is reports[0] or x["rank"] is not None]
    users = [each for each in reports if each["memory"]]
    whole = worst | {
        "exit_status": min(filter(None, statuses), default=0),
        "host_memory": max(each["host_memory"] for each in reports),
        "fits_on": [x for x in worst["fits_on"] if all(x in each["fits_on"] for each in users)],
        "timelines": [each for each in reports if each["memory"]],
        "unseen": entries,
        "ranks": ranks,
        "notes": notes,
        **{key: any(each[key] for each in reports) for key in ("is_cut_short", "could_be_worse")},
    }
    return judged(whole)


def for_users(report: Report) -> Report:
    own = (
        "process",
        "has_optimizer",
        "is_cut_short",
        "could_be_worse",
        "step_of_peak",
        "size",
        "life",
        "timeline",
        "timelines",
        "imports",
    )
    return {key: value for key, value in report.items() if key not in own}
