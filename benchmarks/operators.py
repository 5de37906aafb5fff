"""The cost of one operator call from Python, repeated and with ever new shapes."""

import gc
import itertools
import math
import sys
import time
from contextlib import ExitStack
from statistics import geometric_mean

from benchmarks.calls import CALLS, Call, Inputs
from benchmarks.report import Figure, at_least, at_most, table
from benchmarks.sides import PEERS, Side, in_new_process, new_process

TURNS = 5
ROUNDS = 3
ROUND_SIZE = 200
ROWS = 64
HEADLINE = ("add", "mm", "view", "layer_norm", "conv2d")

Microseconds = dict[str, float]


def repeated() -> list[Figure]:
    times = _compare("Repeated", new_shapes=False)
    work = "A repeated operator from Python"
    gains = [times[Side.PYTHON_MODE][name] / times[Side.OURS][name] for name in HEADLINE]
    return [
        at_least(
            30, work, f"speed-up on FakeTensorMode, least of {', '.join(HEADLINE)}", min(gains)
        ),
        *_ratios(work, times, speed_up=20, of_real=1),
    ]


def new_shapes() -> list[Figure]:
    times = _compare("New shapes", new_shapes=True)
    work = "New shapes on every call"
    return [
        *_ratios(work, times, speed_up=20, of_real=2),
        at_most(0, work, "calls into Python", in_new_process(_count_python_calls)),
    ]


def _compare(title: str, *, new_shapes: bool) -> dict[Side, Microseconds]:
    sides = [Side.OURS, *PEERS, Side.META, Side.REAL]
    times = _time_in_turns(sides, new_shapes)
    rows: list[list[str | float]] = [[name, *(times[s][name] for s in sides)] for name in CALLS]
    rows.append(["geometric mean", *(geometric_mean(times[s].values()) for s in sides)])
    print(table([f"{title}, µs a call", *(side.value for side in sides)], rows), flush=True)
    return times


def _ratios(
    work: str, times: dict[Side, Microseconds], *, speed_up: float, of_real: float
) -> list[Figure]:
    mean = {side: geometric_mean(by_name.values()) for side, by_name in times.items()}
    peer = min(PEERS, key=mean.__getitem__)
    return [
        at_least(speed_up, work, f"speed-up on {peer.value}", mean[peer] / mean[Side.OURS]),
        at_most(of_real, work, "time / real one-element time", mean[Side.OURS] / mean[Side.REAL]),
    ]


def _time_in_turns(sides: list[Side], new_shapes: bool) -> dict[Side, Microseconds]:
    """The sides take turns, so that a machine whose speed drifts favours none of them."""
    times = {side: dict.fromkeys(CALLS, math.inf) for side in sides}
    with ExitStack() as stack:
        processes = {side: stack.enter_context(new_process()) for side in sides}
        for _, name, side in itertools.product(range(TURNS), CALLS, sides):
            found = processes[side].submit(_time, side, name, new_shapes).result()
            times[side][name] = min(times[side][name], found)
    return times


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
