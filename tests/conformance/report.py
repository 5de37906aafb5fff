"""Prints disagreements and figures, and checks the targets."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from tests.conformance.judge import Verdict
from tests.conformance.suites import SUITES

# The share of OpInfo entries that must agree on every sample; for errors, the share of inputs.
TARGETS = {"float32": 1.0, "bfloat16": 0.99, "cuda": 0.98, "errors": 0.90}


def _kind(result):
    """Failures that differ only in their numbers are of one kind."""
    return re.sub(r"\[[^]]*\]|\d+", "", result.detail)[:90]


def disagreements(results, shown):
    """Lines about one entry's failures: the first of each kind, up to `shown` kinds."""
    kinds = defaultdict(list)
    for result in results:
        kinds[_kind(result)].append(result)
    counts = ", ".join(f"{s} {n}" for s, n in Counter(r.suite for r in results).items())
    yield f"{results[0].entry}: {counts}"
    for first, *_ in list(kinds.values())[:shown]:
        yield f"  [{first.suite} {first.label}] {first.verdict.value}: {first.detail}"
        if first.culprit:
            yield f"      at {first.culprit.removesuffix(': ' + first.detail)[:360]}"
        elif first.arguments:
            yield f"      with {first.arguments[:240]}"


@dataclass
class Share:
    good: int
    total: int

    def __str__(self):
        return f"{self.good / self.total:.1%} ({self.good}/{self.total})" if self.total else ""


def share(results, group, suite=None):
    counted = [r for r in results if r.group == group and r.verdict != Verdict.SKIPPED]
    counted = [r for r in counted if suite in (None, r.suite)]
    if suite == "errors":
        return Share(sum(not r.bad for r in counted), len(counted))
    entries = {r.entry for r in counted}
    return Share(len(entries - {r.entry for r in counted if r.bad}), len(entries))


def _count(results, *verdicts):
    return sum(result.verdict in verdicts for result in results)


def _figures(results):
    rows = {f"{s}: {SUITES[s].__doc__}": share(results, "operators", s) for s in SUITES}
    rows |= {f"modules, {s}": share(results, "modules", s) for s in SUITES}
    rows["entries that read data, given known values"] = share(results, "reads data")
    return rows | {
        "cases compared": len(results) - _count(results, Verdict.SKIPPED),
        "cases that agree only with the subclass path": _count(results, Verdict.SUBCLASS_PATH),
        "cases with a silent disagreement": _count(results, Verdict.DIFFERS, Verdict.ACCEPTS),
        "crashes": _count(results, Verdict.CRASHES),
    }


def table(results_by_mode):
    """A Markdown table with a column for each mode."""
    columns = [_figures(results) for results in results_by_mode.values()]
    rows = [["", *results_by_mode], ["---"] * (len(columns) + 1)]
    rows += [[name, *(str(column[name]) for column in columns)] for name in columns[0]]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows if any(row[1:]))


def missed_targets(results):
    for suite, target in TARGETS.items():
        found = share(results, "operators", suite)
        if found.good < target * found.total:
            yield f"{suite}: {found}, below the target of {target:.0%}"


def problems(mode, results):
    if all(result.verdict == Verdict.SKIPPED for result in results):
        yield f"{mode}: no case was compared"
    if unexplained := {r.entry for r in results if r.bad and not r.explanation}:
        yield f"{mode}: {len(unexplained)} entries have disagreements that are not explained"
