"""Runs an unmodified script on a virtual machine, and reports what it did there."""

import json
import sys
from pathlib import Path

from .._files.records import whole_or_not_at_all
from . import arguments, job, largest_fit, page, rank, text, trace


def _write(path: Path, content: str) -> None:
    with whole_or_not_at_all(path) as draft:
        Path(draft).write_text(content + "\n", "utf-8", "replace")


def main() -> int:
    parser = arguments.new_parser()
    options = arguments.parse(parser)
    try:
        rank.new_mode(options)
    except ValueError as error:
        parser.error(str(error))
    program = ["-m"] * options.is_module + [options.script, *options.arguments]
    try:
        report = (largest_fit.search if options.largest_fit else job.run)(options, program)
    except (job.CannotStart, OSError) as error:
        print(f"fake-tensor: {error}", file=sys.stderr)
        return 2
    timeline = report.pop("timeline")
    print(text.as_text(report), file=sys.stderr, flush=True)
    if options.json:
        _write(options.json, json.dumps(report, allow_nan=False))
    if options.trace:
        _write(options.trace, json.dumps(trace.as_trace(report, timeline)))
    if options.html:
        _write(options.html, page.as_page(report, timeline))
    return report["exit_status"]
