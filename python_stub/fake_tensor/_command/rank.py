"""Runs the script in a mode, as one rank if it has several, and posts what happened there."""

import argparse
import atexit
import functools
import json
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from .. import _C
from .._distributed import ranks
from .._mode import Assumption, FakeTensorMode, Number
from .._patching import lifetimes
from .._serialization.records import RecordWriter
from .._tensors import threads
from . import (
    caught_errors,
    journal,
    launch,
    missing,
    patches,
    peers,
    processes,
    report,
    substitutes,
    unseen,
    visible_devices,
)
from .steps import steps

_LARGEST_TENSOR_SAVED = 2**20


def _answering(options: argparse.Namespace) -> Callable[[Assumption], Number | None]:
    def answer(proposed: Assumption) -> Number | None:
        given = (
            v for place, v in dict(options.assume).items() if proposed.location.endswith(place)
        )
        is_flipped = options.assumes_worst and report.is_chance(proposed)
        return next(given, type(proposed.answer)(not proposed.answer) if is_flipped else None)

    return answer


def new_mode(options: argparse.Namespace) -> FakeTensorMode:
    return FakeTensorMode(
        gpu=options.gpu,
        devices=visible_devices.at_start(options.devices),
        memory_limit="gpu" if options.enforce_memory else None,
        unknown_values=_answering(options) if options.assume or options.assumes_worst else "assume",
        save_unknown=True,
        compile_kernels=options.compile_kernels,
        profile=True,
    )


def _prepare(options: argparse.Namespace, mode: FakeTensorMode) -> None:
    visible_devices.hide_real_gpus()
    # In this order, so that the command's patches see a call first.
    lifetimes.begin(lifetimes.FIRST_MODE)
    lifetimes.add(patches.PATCHES)
    lifetimes.begin(lifetimes.COMMAND)
    unseen.owner = os.getpid()
    journal.append("processes", unseen.owner)
    caught_errors.watch()
    caught_errors.watch_threads()
    processes.watch_children()
    _C.look_past_libraries()
    threads.follow_every_thread = True
    mode._mode.ranks_are_alike = True
    mode._mode.assumes_worst = options.assumes_worst
    RecordWriter.leaves_out = True
    if not options.keep:
        RecordWriter.largest_written = _LARGEST_TENSOR_SAVED
    steps.follow(options.max_steps, mode)
    if options.assumes_worst:  # other answers may keep a loop from ending
        timer = threading.Timer(options.seconds_at_worst, os.kill, (os.getpid(), signal.SIGTERM))
        timer.daemon = True
        timer.start()
    missing.stand_in(options)
    if options.eager:
        substitutes.skip_compilation()
    if options.trace or options.html:
        mode._mode.profiler.start_timeline()


def _report_on_signals() -> None:
    """A signal that ends the script leaves a report of what was seen."""
    process, interrupted = os.getpid(), 0.0

    def end(number: int, _frame: object) -> None:
        for function in substitutes.before_exit if os.getpid() == process else ():
            function(128 + number)
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)

    def interrupt(_number: int, _frame: object) -> None:
        """One that is sent to the whole group comes twice, since the command passes it on."""
        nonlocal interrupted
        before, interrupted = interrupted, time.monotonic()
        if interrupted - before > 0.5:
            raise KeyboardInterrupt

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, end)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)
    # A child that is busy in native code must still end at once when it is terminated.
    os.register_at_fork(
        after_in_child=lambda: (
            signal.getsignal(signal.SIGTERM) is end
            and signal.signal(signal.SIGTERM, signal.SIG_DFL)
        )
    )


def run(options: argparse.Namespace, program: list[str]) -> int:
    """`program` is a script, or "-m" and a module, and then the arguments. Gives the status."""
    peers.program, peers.chosen = program, options.ranks
    peers.is_launched = "LOCAL_RANK" in os.environ or "RANK" in os.environ
    mode = new_mode(options)
    _prepare(options, mode)
    process, status, died_of_memory = os.getpid(), 0, False
    mode.__enter__()

    # The script's threads and exit handlers outlast its last line, and belong to the run.
    @atexit.register
    @functools.cache
    def finish() -> None:
        if os.getpid() == process:
            mode.__exit__()
            caught_errors.note_those_alive()
            for name in steps.never_stepped():
                way_out = "Its state is not in the peak. Run until it does."
                unseen.add("optimizer", "unknown", f"the optimizer {name} never stepped", way_out)
            for rank, size in (pair for pair in ranks.joined if pair[1] > 1):
                alike = "collectives took the ranks to be alike"
                substitutes.note(f"the script ran as rank {rank} of {size}, and {alike}")
            measured = report.measure(mode, options, status, died_of_memory) | {
                "rank": ranks.joined[0][0] if ranks.joined else own_rank
            }
            journal.post(f"report-{process}", json.dumps(measured).encode())

    def before_exit(given: int) -> None:
        nonlocal status
        status = given
        finish()

    own_rank = peers.rank_in(os.environ) if peers.is_launched else None
    substitutes.before_exit.append(before_exit)
    is_module = program[0] == "-m"
    _report_on_signals()
    status, died_of_memory = launch.run(program[is_module], program[is_module + 1 :], is_module)
    return status


if __name__ == "__main__":
    journal.folder = Path(sys.argv[1])
    peers.take_claim()
    sys.exit(run(pickle.loads((journal.folder / "options").read_bytes()), sys.argv[2:]))
