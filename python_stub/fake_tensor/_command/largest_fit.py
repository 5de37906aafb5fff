"""Searches for the largest value of an argument that fits, by how the peak grows with it."""

import argparse
import math
import sys
from typing import Any

from .. import _C
from . import job

_TOLERANCE = 1.02
_LARGEST = 2**31
# While the weights and the optimizer make the peak, small values say little about its growth.
_MOST_GROWTH = 32
_STEPS = 2  # the second has the optimizer's state


def _share_needed(report: dict[str, Any]) -> float:
    shares = ((x["peak_reserved"] + x["context"]) / x["capacity"] for x in report["memory"])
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


def search(options: argparse.Namespace, program: list[str]) -> dict[str, Any]:
    """Gives the report of the largest value that fits, or else that of 1."""
    options.max_steps = options.max_steps or _STEPS
    reports: dict[int, dict[str, Any]] = {}
    shares: dict[int, float] = {}
    low, high = 0, math.inf
    value: int | None = 1
    while value is not None:
        words = [word.replace("{}", str(value)) for word in program]
        report = reports[value] = job.run(options, words, is_trial=True)
        peak = max((device["peak_reserved"] for device in report["memory"]), default=0)
        print(
            f"fake-tensor: {value}: {report['verdict']} ({_C.format_bytes(peak)})", file=sys.stderr
        )
        if report["exit_status"] == 130:
            sys.exit(130)
        if report["exit_status"] == 0:
            shares[value] = _share_needed(report)
        if report["verdict"] == "fits":
            low = value
        elif low == 0 and value == 1 and report["verdict"] == "unknown":
            value = 2  # batch norm refuses a batch of one
            continue
        else:
            high = value
        value = next_value(shares, low, high) if low else None
    best = reports[low or 1]
    if low >= _LARGEST:
        best["notes"].append("every value fits, so the peak may not depend on it")
    elif low and reports[int(high)]["verdict"] == "unknown":
        best["notes"].append(
            f"memory may not be the limit: with {high}, {reports[int(high)]['reason']}"
        )
    tried = [{"value": value, "verdict": each["verdict"]} for value, each in reports.items()]
    return best | {"largest_fit": low or None, "tried": tried}
