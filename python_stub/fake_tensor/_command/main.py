"""Runs an unmodified script or launch line on a virtual machine, and reports what it did there."""

import argparse
import json
import sys
import time
from collections import Counter
from pathlib import Path

import torch

from .. import _C
from .._serialization.records import whole_or_not_at_all
from . import arguments, calibration, job, largest_fit, member, trace
from .files import outputs
from .report import for_users, judged, peak_of
from .unseen import Report

_STEPS_AT_WORST = 2
_SECONDS_AT_WORST = 60


def _write(path: Path, content: str) -> None:
    with whole_or_not_at_all(path) as draft:
        Path(draft).write_text(content + "\n", "utf-8", "replace")


def _run(options: argparse.Namespace, program: list[str]) -> Report:
    """Where larger sizes or other indices could have been assumed, it tries their worst too."""
    started = time.monotonic()
    if options.largest_fit:
        report, program = largest_fit.search(options, program)
    else:
        report = job.run(options, program)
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
    return judged(report)


def main() -> int:
    parser = arguments.new_parser()
    options = arguments.parse(parser)
    if options.calibrate:
        if not torch.cuda.is_available():
            parser.error("--calibrate needs a real GPU, and this machine has none")
        _write(options.calibrate, json.dumps(calibration.calibrate()))
        print(f"fake-tensor: for a dry run on such a GPU, add --gpu {options.calibrate.name}")
        return 0
    try:
        member.new_mode(options)
    except ValueError as error:
        parser.error(str(error))
    program = ["-m"] * options.is_module + [options.script, *options.arguments]
    try:
        whole = _run(options, program)
    except KeyboardInterrupt:
        return 130
    except (job.CannotStart, OSError) as error:
        print(f"fake-tensor: {error}", file=sys.stderr)
        return 2
    report, timeline = for_users(whole), whole["timeline"]
    print("\n" + _C.report_as_text(report), file=sys.stderr, flush=True)
    if options.json:
        _write(options.json, json.dumps(report, allow_nan=False))
    if options.trace:
        _write(options.trace, json.dumps(trace.as_trace(whole["timelines"])))
    if options.html:
        _write(options.html, _C.report_as_page(report, timeline["memory"]))
    return report["exit_status"]
