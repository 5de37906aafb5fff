"""The cost of one operator call from Python, repeated and with ever new shapes."""

import gc
import itertools
import sys
import time
from collections.abc import Iterator
from statistics import geometric_mean

from benchmarks.calls import CALLS, Call, Inputs
from benchmarks.report import Figure, at_least, at_most, table
from benchmarks.sides import PEERS, Side, in_new_process

ROUNDS = 5
CALLS_PER_ROUND = 200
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
        *_ratios(work, times, speed_up=15, of_real=2),
        at_most(0, work, "calls into Python", in_new_process(_count_python_calls)),
    ]


def _compare(title: str, *, new_shapes: bool) -> dict[Side, Microseconds]:
    sides = [Side.OURS, *PEERS, Side.META, Side.REAL]
    times = {side: in_new_process(_time_all, side, new_shapes) for side in sides}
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


def _time_all(side: Side, new_shapes: bool) -> Microseconds:
    gc.disable()
    # One sequence serves all operators, since one may call another and so warm its cache.
    rows = itertools.count(2) if new_shapes else itertools.repeat(64)
    inputs = (Inputs(1, 1, "cpu") if side is Side.REAL else Inputs(n, 8, side.device) for n in rows)
    return {name: _time(side, name, inputs, new_shapes) for name in CALLS}


def _time(side: Side, name: str, inputs: Iterator[Inputs], new_shapes: bool) -> float:
    first = next(inputs)
    expected = CALLS[name](Inputs(first.rows, first.width, "cpu"))()
    with side.entered():
        call = CALLS[name](first)
        side.check(call(), tuple(expected.shape), side.device)
        seconds = min(
            _seconds(
                [CALLS[name](next(inputs)) if new_shapes else call for _ in range(CALLS_PER_ROUND)]
            )
            for _ in range(ROUNDS)
        )
    return seconds / CALLS_PER_ROUND * 1e6


def _seconds(calls: list[Call]) -> float:
    start = time.perf_counter()
    for call in calls:
        call()
    return time.perf_counter() - start


def _count_python_calls() -> int:
    events: list[str] = []
    with Side.OURS.entered():
        calls = [make(Inputs(64, 8, Side.OURS.device)) for make in CALLS.values()]
        sys.setprofile(lambda frame, event, argument: events.append(event))
        for call in calls:
            call()
        sys.setprofile(None)
    return events.count("call")
