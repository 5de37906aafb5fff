"""The answer for one configuration, which may take several runs."""

import argparse
import sys
import time
from collections import Counter
from pathlib import Path

from .. import _C
from . import job, largest_fit
from .files import outputs
from .report import for_users, judged, peak_of
from .unseen import Report

_STEPS_AT_WORST = 2
_SECONDS_AT_WORST = 60


def seconds_of(report: Report) -> float:
    """Of a step, or of a run that has none."""
    return (report["time"]["per_step"] or report["time"])["seconds"]


def _cost(report: Report, price: float) -> float:
    gpus = max(len(report["memory"]), *(each["size"] for each in [report, *report["timelines"]]))
    return price * gpus * seconds_of(report) / 3600


def answer(options: argparse.Namespace) -> Report:
    """Where larger sizes or other indices could have been assumed, it tries their worst too."""
    started = time.monotonic()
    program = ["-m"] * options.is_module + [options.script, *options.arguments]
    if options.largest_fit:
        report, program = largest_fit.search(options, program)
    else:
        report = job.run(options, program, is_trial=options.is_sweep)
    if options.is_sweep and any(each["kind"] == "interrupt" for each in report["unseen"]):
        raise KeyboardInterrupt
    if report["could_be_worse"] and report["verdict"] in ("fits", "tight"):
        steps = min(options.max_steps or sys.maxsize, max(report["step_of_peak"], _STEPS_AT_WORST))
        changes: dict[str, object]
        changes = {"assumes_worst": True, "enforce_memory": False, "max_steps": steps}
        changes["seconds_at_worst"] = _SECONDS_AT_WORST + round(3 * (time.monotonic() - started))
        changes["times_assumed"] = times = Counter[str]()
        for made in report["assumptions"]:
            times[made["location"]] += made["times"]
        worst = job.run(argparse.Namespace(**vars(options) | changes), program, is_trial=True)
        outputs.remove(Path(worst["outputs"]).parent)
        report["worst_peak_reserved"] = peak_of(worst)
        if worst["fits_on"] or worst["verdict"] == "does not fit":
            report["fits_on"] = [name for name in report["fits_on"] if name in worst["fits_on"]]
        report["unseen"] += _C.entries_at_worst(for_users(report), for_users(worst))
    if options.prices and report["exit_status"] == 0:
        report["cost"] = _cost(report, options.prices[options.gpu])
    return judged(report)
