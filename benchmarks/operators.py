"""The cost of one operator call from Python, repeated and with ever new shapes."""

import gc
import itertools
import sys
import time
from contextlib import ExitStack
from statistics import geometric_mean, median

from benchmarks.calls import CALLS, Call, Inputs
from benchmarks.report import TURNS, Figure, at_least, at_most, ratio, table
from benchmarks.sides import PEERS, Side, in_new_process, new_process

ROUNDS = 3
ROUND_SIZE = 200
ROWS = 64
HEADLINE = ("add", "mm", "view", "layer_norm", "conv2d")

Turn = dict[Side, dict[str, float]]
"""The microseconds of each call."""


def repeated() -> list[Figure]:
    turns = _compare("Repeated", new_shapes=False)
    work = "A repeated operator from Python"
    gain = median(
        min(turn[Side.PYTHON_MODE][name] / turn[Side.OURS][name] for name in HEADLINE)
        for turn in turns
    )
    return [
        at_least(30, work, f"speed-up on FakeTensorMode, least of {', '.join(HEADLINE)}", gain),
        *_ratios(work, turns, speed_up=30, of_real=1),
    ]


def new_shapes() -> list[Figure]:
    turns = _compare("New shapes", new_shapes=True)
    work = "New shapes on every call"
    return [
        *_ratios(work, turns, speed_up=20, of_real=2),
        at_most(0, work, "calls into Python", in_new_process(_count_python_calls)),
    ]


def _compare(title: str, *, new_shapes: bool) -> list[Turn]:
    """Prints each side's best times."""
    sides = [Side.OURS, *PEERS, Side.META, Side.REAL]
    turns = _time_in_turns(sides, new_shapes)
    best = [[min(turn[side][name] for turn in turns) for name in CALLS] for side in sides]
    rows: list[list[str | float]] = list(map(list, zip(CALLS, *best, strict=True)))
    rows.append(["geometric mean", *map(geometric_mean, best)])
    print(table([f"{title}, µs a call", *(side.value for side in sides)], rows), flush=True)
    return turns


def _ratios(work: str, turns: list[Turn], *, speed_up: float, of_real: float) -> list[Figure]:
    means = [{side: geometric_mean(turn[side].values()) for side in turn} for turn in turns]
    peer = min(PEERS, key=means[0].__getitem__)
    return [
        at_least(speed_up, work, f"speed-up on {peer.value}", ratio(means, peer, Side.OURS)),
        at_most(of_real, work, "time / real one-element time", ratio(means, Side.OURS, Side.REAL)),
    ]


def _time_in_turns(sides: list[Side], new_shapes: bool) -> list[Turn]:
    """The sides take turns, so that a machine whose speed drifts favours none of them."""
    turns: list[Turn] = [{side: {} for side in sides} for _ in range(TURNS)]
    with ExitStack() as stack:
        processes = {side: stack.enter_context(new_process()) for side in sides}
        for turn, name, side in itertools.product(turns, CALLS, sides):
            turn[side][name] = processes[side].submit(_time, side, name, new_shapes).result()
    return turns


# One sequence serves all operators, since one may call another and so warm its cache.
_unused_rows = itertools.count(ROWS + 1)


def _time(side: Side, name: str, new_shapes: bool) -> float:
    def call_with(rows: int, device: str = side.device) -> Call:
        return CALLS[name](Inputs(1, 1, device) if side is Side.REAL else Inputs(rows, 8, device))

    gc.disable()
    expected = call_with(ROWS, "cpu")()
    with side.entered():
        same = call_with(ROWS)
        side.check(same(), tuple(expected.shape), side.device)
        seconds = min(
            _seconds(
                [call_with(next(_unused_rows)) if new_shapes else same for _ in range(ROUND_SIZE)]
            )
            for _ in range(ROUNDS)
        )
    return seconds / ROUND_SIZE * 1e6


def _seconds(calls: list[Call]) -> float:
    start = time.perf_counter()
    for call in calls:
        call()
    return time.perf_counter() - start


def _count_python_calls() -> int:
    events: list[str] = []
    with Side.OURS.entered():
        calls = [make(Inputs(ROWS, 8, Side.OURS.device)) for make in CALLS.values()]
        sys.setprofile(lambda frame, event, argument: events.append(event))
        for call in calls:
            call()
        sys.setprofile(None)
    return events.count("call")
