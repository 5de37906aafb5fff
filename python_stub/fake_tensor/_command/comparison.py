"""What has changed since an earlier report, for --against."""

import argparse
import json
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .. import _C
from . import tables
from .answer import seconds_of
from .unseen import Report

_LARGEST_REPORT = 256 * 2**20
_ROWS_OF_A_KIND = 5
_TEXT_OF: dict[str, Any] = {"bytes": _C.format_bytes, "seconds": _C.format_seconds, "times": str}
_COPIES = ("host_to_device", "device_to_host", "peer")


class _Key(NamedTuple):
    kind: str
    """The figures of the kind "total" are held to the tolerance. The others explain them."""
    name: str
    unit: str
    line: str = ""


def _place(location: str, after: str = "") -> tuple[str, str]:
    """Two checkouts lie in different folders, so a file is known by its name."""
    file, _, line = os.path.basename(location).rpartition(":")
    return f"{file or line}{{}}{after}", f":{line}" if file else ""


def _figures(report: Report) -> Iterator[tuple[_Key, float]]:
    for device in report["memory"]:
        on = f" on {device['device']}" * (device["device"] != "cuda:0")
        for peak in ("allocated", "reserved"):
            yield _Key("total", f"peak {peak}{on}", "bytes"), device[f"peak_{peak}"]
        for category, size in device.get("at_peak", {}).items():
            yield _Key("category", category + on, "bytes"), size
        for row in device.get("modules", ()):
            yield _Key("module", row["module"] + on, "bytes"), row["bytes"]
        for row in device.get("lines", ()):
            name, line = _place(row["location"], on)
            yield _Key("line", name, "bytes", line), row["bytes"]
    if "time" in report:
        yield _Key("total", "step time", "seconds"), round(seconds_of(report), 12)
    for row in report["transfers"]:
        name, line = _place(row["location"], f" ({row['op']})")
        if row["blocking"]:
            yield _Key("total", "places that wait", "times"), 1
            yield _Key("total", "waits", "times"), row["times"]
            yield _Key("wait", name, "times", line), row["times"]
        if row["kind"] in _COPIES:
            yield _Key("total", "places that copy", "times"), 1
            yield _Key("total", "copied", "bytes"), row["bytes"]
            yield _Key("copy", name, "bytes", line), row["bytes"]


def _sums(report: Report) -> dict[_Key, float]:
    sums: dict[_Key, float] = {}
    for key, amount in _figures(report):
        sums[key] = sums.get(key, 0) + amount
    return sums


def read_base(text: str) -> Report:
    try:
        if os.path.getsize(text) > _LARGEST_REPORT:
            raise ValueError(f"it is larger than {_C.format_bytes(_LARGEST_REPORT)}")
        base = json.loads(Path(text).read_bytes())
        if "sweep" in base:
            raise ValueError("it is the report of a sweep, and not of one job")
        if base["version"] != 1:
            raise ValueError(f"its version is {base['version']}, and this release reads version 1")
        if base["exit_status"] != 0 or not base["memory"]:
            raise ValueError("its run failed or used no GPU")
        for key, amount in _sums(base).items():
            _TEXT_OF[key.unit](amount)
        return base | {"gpu": {"name": "" + base["gpu"]["name"]}}
    except (OSError, ValueError, RecursionError) as error:
        cause = getattr(error, "strerror", None) or error
    except (LookupError, TypeError, AttributeError):
        cause = "it is no report from `fake-tensor --json`"
    raise argparse.ArgumentTypeError(f"cannot compare with {text}: {cause}")


def _without_moves(old: dict[_Key, float], new: dict[_Key, float]) -> Iterator[_Key]:
    """Those that differ. An edit further up moves a line, which keeps its amount."""
    differing = [key for key in old | new if old.get(key, 0) != new.get(key, 0)]
    before, after = (
        Counter((key[:3], sums[key]) for key in differing if key in sums) for sums in (old, new)
    )
    for sums, moved in ((old, before & after), (new, before & after)):
        for key in differing:
            if moved[key[:3], sums.get(key, 0)] > 0:
                moved[key[:3], sums.pop(key)] -= 1
    return (key for key in differing if old.get(key, 0) != new.get(key, 0))


def compare(base: Report, report: Report, tolerance: float) -> dict[str, Any]:
    """The report's key `against`."""
    old, new, notes = _sums(base), _sums(report), []
    left_out = set()
    if "time" not in base:
        left_out |= {"category", "module", "line", "step time"}
        notes.append("The base has only its peaks and transfers. Write it anew for more.")
    elif (steps := base["time"].get("steps")) != report["time"]["steps"]:
        left_out |= {"waits", "copied"}
        notes.append(f"The base ran {steps} steps, so waits and copies count by place alone.")
    if base["gpu"]["name"] != report["gpu"]["name"]:
        notes.append(f"The base ran on another GPU: {base['gpu']['name']}.")

    changes, failures = [], []
    for key in _without_moves(old, new):
        if key.kind in left_out or key.kind == "total" and key.name in left_out:
            continue
        before, after = old.get(key, 0), new.get(key, 0)
        if "waits" in left_out and key.kind in ("wait", "copy") and before and after:
            continue
        name = key.name.replace("{}", key.line)
        changes.append(
            {"kind": key.kind, "name": name, "unit": key.unit, "before": before, "after": after}
        )
        if key.kind == "total" and after > before * (1 + tolerance / 100):
            failures.append(name)
    if report["verdict"] in ("does not fit", "unknown") and report["verdict"] != base.get(
        "verdict"
    ):
        failures.append("verdict")
        notes.append(f"The verdict is now '{report['verdict']}': {report['reason']}.")
    if report["exit_status"] != 0:
        failures.append("exit status")
    return {"tolerance": tolerance, "failures": failures, "changes": changes, "notes": notes}


def _headline(against: dict[str, Any]) -> str:
    limit = f"the tolerance of {against['tolerance']:g}%"
    if against["failures"]:
        return f"Worse than the base, past {limit}: {', '.join(against['failures'])}"
    return f"Nothing has grown past {limit}" if against["changes"] else "The same as the base"


def _cells(against: dict[str, Any]) -> tables.Cells:
    cells = [["", "Name", "Base", "Now", "Change"]]
    for kind in ("total", "category", "module", "line", "wait", "copy"):
        rows = [row for row in against["changes"] if row["kind"] == kind]
        if kind != "total":
            rows.sort(key=lambda row: -abs(row["after"] - row["before"]))
        shown = rows if kind == "total" else rows[:_ROWS_OF_A_KIND]
        for row in shown:
            before, after = row["before"], row["after"]
            change = "new" if not before else "gone" if not after else f"{after / before - 1:+.1%}"
            cells.append([kind, row["name"], *map(_TEXT_OF[row["unit"]], (before, after)), change])
        if len(rows) > len(shown):
            cells.append([kind, f"and {len(rows) - len(shown)} more", "", "", ""])
    return cells


def as_text(against: dict[str, Any]) -> str:
    table = [tables.as_text(_cells(against))] if against["changes"] else []
    return "\n".join([_headline(against), *table, *against["notes"]])


def as_markdown(against: dict[str, Any]) -> str:
    table = [tables.as_markdown(_cells(against))] if against["changes"] else []
    headline = f"{tables.MARKDOWN_START}\n**{tables.escaped(_headline(against))}**"
    return "\n\n".join([headline, *table, *map(tables.escaped, against["notes"])])
