"""Runs an unmodified script or launch line on a virtual machine, and reports what it did there."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import NoReturn

import torch

from .. import _C
from .._serialization.records import whole_or_not_at_all
from . import arguments, calibration, comparison, job, sweep, trace
from .answer import answer
from .report import for_users

_HAS_GROWN = 3  # the exit status


def _write(path: Path, content: str) -> None:
    with whole_or_not_at_all(path) as draft:
        Path(draft).write_text(content + "\n", "utf-8", "replace")


def _report_one(options: argparse.Namespace) -> int:
    whole = answer(options)
    report = for_users(whole)
    print("\n" + _C.report_as_text(report), file=sys.stderr, flush=True)
    if options.against:
        changes = report["against"] = comparison.compare(options.against, report, options.tolerance)
        print("\n" + comparison.as_text(changes), file=sys.stderr, flush=True)
        if options.markdown:
            _write(options.markdown, comparison.as_markdown(changes))
    if options.json:
        _write(options.json, json.dumps(report, allow_nan=False))
    if options.trace:
        _write(options.trace, json.dumps(trace.as_trace(whole["timelines"])))
    if options.html:
        _write(options.html, _C.report_as_page(report, whole["timeline"]["memory"]))
    return report["exit_status"] or _HAS_GROWN * bool(options.against and changes["failures"])


def _report_sweep(options: argparse.Namespace) -> int:
    rows = sweep.run(options)
    print("\n" + sweep.as_text(rows), file=sys.stderr, flush=True)
    if options.json:
        report = {"version": 1, "script": options.script, "sweep": rows}
        _write(options.json, json.dumps(report, allow_nan=False))
    if options.html:
        _write(options.html, _C.sweep_as_page(options.script, rows, sweep.cells(rows)))
    return int(all(row["exit_status"] for row in rows))


def main() -> int:
    parser = arguments.new_parser()
    options = arguments.parse(parser)
    if options.calibrate:
        if not torch.cuda.is_available():
            parser.error("--calibrate needs a real GPU, and this machine has none")
        if not hasattr(torch.cuda.get_device_properties(0), "clock_rate"):
            parser.error("--calibrate needs torch 2.10 or later. Its profile serves any release.")
        _write(options.calibrate, json.dumps(calibration.calibrate()))
        print(f"fake-tensor: for a dry run on such a GPU, add --gpu {options.calibrate.name}")
        return 0
    try:
        return _report_sweep(options) if options.is_sweep else _report_one(options)
    except KeyboardInterrupt:
        return 130
    except (job.CannotStart, OSError) as error:
        print(f"fake-tensor: {error}", file=sys.stderr)
        return 2


def run_and_exit() -> NoReturn:
    """The script's process leaves `main` by an exception. This one has nothing left to clean up."""
    status = main()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
