"""Searches for the largest value of an argument that fits, by how the peak grows with it."""

import argparse
import contextlib
import math
import sys
from pathlib import Path

from .. import _C
from . import forks, job, preloading
from .files import outputs
from .report import peak_of
from .unseen import Report

_TOLERANCE = 1.02
_LARGEST = 2**31
# While the weights and the optimizer make the peak, small values say little about its growth.
_MOST_GROWTH = 32
_STEPS = 2  # the second has the optimizer's state
_CONFIRMING_STEPS = 50
# Batch norm refuses a batch of one, and many scripts want a multiple of some number.
_FIRST_VALUES = (1, 2, 4, 8, 12, 16, 24, 32, 40, 64, 96, 100, 128, 256, 512, 1024)


def _share_needed(report: Report) -> float:
    shares = (1 - _C.spare(x) / x["capacity"] for x in report["memory"])
    return max(shares, default=0.0)


def _where_full(shares: dict[int, float], low: int, high: float) -> float:
    """By a power law, through the two values that came closest to filling the GPU.

    It describes what they add to the first value's share, and so suits the square of a length too.
    """
    first = min(shares, default=0)
    added = {
        value: share - shares[first] for value, share in shares.items() if share > shares[first]
    }
    closest = sorted(added, key=lambda value: abs(math.log(shares[value])))[:2]
    if closest and shares[first] < 1:
        one, other = closest[0], closest[-1]
        power = (
            1.0
            if one == other
            else math.log(added[other] / added[one], (other - first) / (one - first))
        )
        if power > 0.1:
            value = first + (one - first) * ((1 - shares[first]) / added[one]) ** (1 / power)
            if low / _TOLERANCE <= value <= high * _TOLERANCE:
                return value
    return math.sqrt(low * high)


def next_value(shares: dict[int, float], low: int, high: float) -> int | None:
    """`low` fits, and `high` does not. None once they are close enough."""
    if high <= max(low * _TOLERANCE, low + 1) or low >= _LARGEST:
        return None
    # The allocator's steps can mislead the line, so a long search falls back on halving.
    halves = len(shares) > 7 and high < math.inf
    guess = min(
        math.sqrt(low * high) if halves else _where_full(shares, low, high), low * _MOST_GROWTH
    )
    if guess <= low * _TOLERANCE:
        guess = low * _TOLERANCE
    elif guess >= high / _TOLERANCE:
        guess = math.ceil(high / _TOLERANCE)
    else:
        guess /= math.sqrt(_TOLERANCE)  # so that the next run can close the gap from above
    return int(min(max(int(guess), low + 1), high - 1, _LARGEST))


class _Search:
    def __init__(self, options: argparse.Namespace, program: list[str], preloads: bool) -> None:
        self._options = options
        self._learns_imports = preloads
        self.program = program
        self.steps = options.max_steps or _STEPS
        self.reports: dict[int, Report] = {}
        self.folders: set[str] = set()
        self.tried: list[Report] = []
        self.multiple = 1
        """The script runs only with multiples of this, as far as can be told."""

    def words(self, value: int) -> list[str]:
        return [word.replace("{}", str(value)) for word in self.program]

    def _trial(self, value: int) -> Report:
        changes = {"max_steps": self.steps, "logs_imports": self._learns_imports}
        options = argparse.Namespace(**vars(self._options) | changes)
        report = job.run(options, self.words(value), is_trial=True)
        self.folders.add(report["outputs"])
        if any(each["kind"] == "interrupt" for each in report["unseen"]):
            raise KeyboardInterrupt
        return report

    def _learn_imports(self, value: int, report: Report) -> None:
        """The script may have prepared for them somehow, so the trial must come out the same."""
        self._learns_imports = False
        if preloading.import_more(self._options, self.words(value), report["imports"]):
            again = self._trial(value)
            if any(again[key] != report[key] for key in ("exit_status", "memory", "transfers")):
                raise preloading.Unsuitable

    def run(self, value: int) -> bool | None:
        """Whether it fits. None if the trial says nothing about memory."""
        report = self.reports[value] = self._trial(value)
        if self._learns_imports and report["exit_status"] == 0:
            self._learn_imports(value, report)
        steps, peak = report["time"]["steps"], _C.format_bytes(peak_of(report))
        fits = _fits(report)
        outcome = report["verdict"] if not fits or report["verdict"] == "tight" else "fits"
        self.tried.append({"value": value, "verdict": outcome, "steps": steps})
        print(f"fake-tensor: {value}: {outcome} ({peak}, {steps} steps)", file=sys.stderr)
        return fits

    def _run_near(self, value: int, low: int, high: float) -> tuple[int, bool | None]:
        """After a failure it tries a multiple of what has worked so far, then a power of two."""
        common = math.gcd(*(x for x, report in self.reports.items() if _fits(report) is not None))
        for unit in (self.multiple, common, 2 ** (value.bit_length() - 1)):
            near = (value // unit * unit, value // unit * unit + unit)
            other = next((x for x in near if low < x < high and x not in self.reports), None)
            if other is not None and (fits := self.run(other)) is not None:
                self.multiple = unit if unit == common else self.multiple
                return other, fits
            if other is None and unit == self.multiple > 1:
                break
        return value, None

    def narrow(self, low: int, high: float) -> tuple[int, float]:
        """`low` fits, and `high` does not or fails."""
        while high - low > self.multiple:
            ran = {x: r for x, r in self.reports.items() if r["exit_status"] == 0 and r["memory"]}
            shares = {x: _share_needed(report) for x, report in ran.items()}
            if (value := next_value(shares, low, high)) is None:
                break
            value, fits = self._run_near(value, low, high)
            if fits:
                low = value
            else:
                high = value
        return low, high

    def first(self) -> int:
        """The smallest of some likely values that runs, if that one fits. Otherwise zero."""
        for value in _FIRST_VALUES:
            if (fits := self.run(value)) is not None:
                return value if fits else 0
        return 0


def _fits(report: Report) -> bool | None:
    if report["verdict"] == "does not fit" or not all(x["fits"] for x in report["memory"]):
        return False
    return True if report["exit_status"] == 0 and report["memory"] else None


def search(options: argparse.Namespace, program: list[str]) -> tuple[Report, list[str]]:
    """Gives the report of the largest value that fits, or else of the last, and its arguments."""
    # Other launch lines start new processes, and ranks import with variables of their own.
    if options.is_python and not options.nproc_per_node:
        with contextlib.suppress(preloading.Unsuitable):
            return forks.one(lambda: _search(options, program, preloads=True))
    return _search(options, program, preloads=False)


def _search(
    options: argparse.Namespace, program: list[str], preloads: bool
) -> tuple[Report, list[str]]:
    state = _Search(options, program, preloads)
    if preloads:
        preloading.import_opening(options, state.words(1))
    low, high = state.first(), math.inf
    if low:
        low, high = state.narrow(low, high)
    if low and state.reports[low]["is_cut_short"]:
        state.steps = max(_CONFIRMING_STEPS, 2 * state.steps)
        if not state.run(low):  # a later step needs more, so all trials must run that far
            high, state.reports = low, {low: state.reports[low]}
            if low := state.first():
                low, high = state.narrow(low, high)

    value = low or next(reversed(state.reports))
    best = state.reports[value]
    if not options.max_steps:  # the option was ours
        best["notes"] = [note for note in best["notes"] if not note.startswith("--max-steps")]
    for folder in state.folders - {best["outputs"]}:
        outputs.remove(Path(folder).parent)
    above = [x for x in sorted(state.reports) if x > low]
    if low >= _LARGEST:
        best["notes"].append("every value fits, so the peak may not depend on it")
    elif low and above and _fits(state.reports[above[0]]) is None and above[0] == high:
        reason = state.reports[above[0]]["reason"]
        best["notes"].append(f"memory may not be the limit: with {high}, {reason}")
    if state.multiple > 1:
        best["notes"].append(f"the script ran only with multiples of {state.multiple}")
    return best | {"largest_fit": low or None, "tried": state.tried}, state.words(value)
