"""Runs a job for each combination of GPUs and arguments, and ranks them."""

import argparse
import functools
import itertools
import math
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

from .. import _C
from . import forks, job, ranks, tables
from .answer import answer, seconds_of
from .files import outputs
from .report import peak_of

Row = dict[str, Any]

_BAR = 30
_LONGEST_REMARK = 100
_ERROR = re.compile(r"^(?:\[rank\d+\]: )?([\w.]*(?:Error|Exception)\b.*)", re.MULTILINE)
_NO_FIGURES = dict.fromkeys(("peak_reserved", "seconds", "range", "cost"))


def _rows(options: argparse.Namespace) -> list[Row]:
    rows = []
    for gpu, *chosen in itertools.product(options.gpus, *options.sweep.values()):
        values = dict(zip(options.sweep, chosen, strict=True))
        rows.append({"gpu": gpu, "values": values, "arguments": _filled(options.arguments, values)})
    return rows


def _filled(words: list[str], values: dict[str, str]) -> list[str]:
    return [re.sub(r"\{([\w.-]+)\}", lambda x: values.get(x[1], x[0]), word) for word in words]


def _measure(options: argparse.Namespace, row: Row) -> Row:
    """In a fork. Of what the script prints, only the error that ended it is kept."""
    printed = tempfile.TemporaryFile("w+", errors="replace")
    os.dup2(printed.fileno(), 2)
    own = {key: row[key] for key in ("gpu", "arguments")}
    report = answer(argparse.Namespace(**vars(options) | own))
    outputs.remove(Path(report["outputs"]).parent)
    figures = {key: report[key] for key in ("verdict", "reason", "exit_status")}
    figures |= _NO_FIGURES | {"peak_reserved": peak_of(report)}
    if options.largest_fit:
        figures["largest_fit"] = report["largest_fit"]
    if report["exit_status"]:
        printed.seek(max(os.fstat(2).st_size - 2**16, 0))
        text = printed.read().strip()
        figures["error"] = [*_ERROR.findall(text), text.rpartition("\n")[2]][0]
    elif report["memory"]:
        figures |= {"seconds": seconds_of(report), "range": report["time"]["range"]}
        figures["cost"] = report.get("cost")
    return figures


def _most_at_once(options: argparse.Namespace) -> tuple[int, int]:
    """And the processes that each run may have. Those of a launch line are not known."""
    size = (options.nproc_per_node or 1) * options.nnodes if options.is_python else math.inf
    processes = len(options.ranks or ()) or int(min(size, ranks.most_that_fit()))
    return min(len(os.sched_getaffinity(0)), ranks.room_for_processes() // processes), processes


def _show_progress(done: int, total: int) -> None:
    bar = f"fake-tensor: [{'#' * (_BAR * done // total):{_BAR}}] {done} of {total}"
    is_redrawn = sys.stderr.isatty() and done < total
    print(bar, end="\r" if is_redrawn else "\n", file=sys.stderr, flush=True)


def _order(row: Row) -> tuple[float, ...]:
    """Least for the best."""
    figures = (row[key] or math.inf for key in ("cost", "seconds", "peak_reserved"))
    verdict = -_C.WORST_FIRST.index(row["verdict"])
    return row["exit_status"] != 0, verdict, *figures


def run(options: argparse.Namespace) -> list[Row]:
    """Gives a row for each combination, the best first."""
    rows = _rows(options)
    most, processes = _most_at_once(options)
    works = [functools.partial(_measure, options, row) for row in rows]
    outcomes = forks.each(
        works, lambda running: running < most and ranks.room_for_processes() >= processes
    )
    _show_progress(0, len(rows))
    for done, (index, outcome) in enumerate(outcomes, 1):
        if isinstance(outcome, job.CannotStart):
            raise outcome
        if isinstance(outcome, Exception):
            reason = f"the run failed: {outcome}"
            outcome = {"verdict": "unknown", "reason": reason, "exit_status": 2} | _NO_FIGURES
        rows[index] |= outcome
        _show_progress(done, len(rows))
    return sorted(rows, key=_order)


def cells(rows: list[Row]) -> tables.Cells:
    def texts(row: Row) -> dict[str, Any]:
        remark = row.get("error") or row["verdict"] in ("unknown", "tight") and row["reason"]
        return {
            "Largest fit": row.get("largest_fit"),
            "Verdict": row["verdict"],
            "Peak": row["peak_reserved"] and _C.format_bytes(row["peak_reserved"]),
            "Step": row["seconds"] and _C.format_seconds(row["seconds"]),
            "Range": " to ".join(map(_C.format_seconds, row["range"] or ())),
            "Cost of a step": row["cost"] and f"{row['cost']:.3g}",
            "Remark": remark and remark[:_LONGEST_REMARK],
        }

    figures = list(map(texts, rows))
    shown = [title for title in figures[0] if any(each[title] for each in figures)]
    return [["", "GPU", *rows[0]["values"], *shown]] + [
        [str(number), os.path.basename(row["gpu"]), *row["values"].values()]
        + [str(own[title] or "") for title in shown]
        for number, (row, own) in enumerate(zip(rows, figures, strict=True), 1)
    ]


def as_text(rows: list[Row]) -> str:
    return tables.as_text(cells(rows))
