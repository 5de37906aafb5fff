"""Runs the script in a mode, as one rank if it has several, and posts what happened there."""

import argparse
import atexit
import functools
import json
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path

from .. import _C
from .._files.records import RecordWriter
from .._mode import Assumption, FakeTensorMode, Number
from .._patches import lifetimes, threads
from . import journal, launch, peers, report, substitutes
from .steps import steps

_LARGEST_TENSOR_SAVED = 2**20


def _hide_real_gpus() -> None:
    """The driver reads the variable once, so the script sees its own value again."""
    name = "CUDA_VISIBLE_DEVICES"
    before = os.environ.pop(name, None)
    os.environ[name] = ""
    _C.has_working_gpu()
    del os.environ[name]
    if before is not None:
        os.environ[name] = before


def _answering(answers: dict[str, Number]) -> Callable[[Assumption], Number | None]:
    def answer(proposed: Assumption) -> Number | None:
        return next((v for place, v in answers.items() if proposed.location.endswith(place)), None)

    return answer


def new_mode(options: argparse.Namespace) -> FakeTensorMode:
    return FakeTensorMode(
        gpu=options.gpu,
        devices=options.devices,
        memory_limit="gpu" if options.enforce_memory else None,
        unknown_values=_answering(dict(options.assume)) if options.assume else "assume",
        save_unknown=True,
        compile_kernels=options.compile_kernels,
        profile=True,
    )


def _prepare(options: argparse.Namespace, mode: FakeTensorMode) -> None:
    # In this order, so that the command's patches see a call first.
    lifetimes.begin(lifetimes.Lifetime.FIRST_MODE)
    lifetimes.begin(lifetimes.Lifetime.COMMAND)
    _hide_real_gpus()
    _C.look_past_libraries()
    threads.follow_every_thread = True
    mode._mode.ranks_are_alike = True
    RecordWriter.leaves_out = True
    if not options.keep:
        RecordWriter.largest_written = _LARGEST_TENSOR_SAVED
    steps.follow(options.max_steps, mode)
    if options.eager:
        substitutes.skip_compilation()
    if options.trace or options.html:
        mode._mode.profiler.start_timeline()


def run(options: argparse.Namespace, program: list[str]) -> int:
    """`program` is a script, or "-m" and a module, and then the arguments. Gives the status."""
    peers.program, peers.chosen = program, options.ranks
    peers.is_launched = "LOCAL_RANK" in os.environ or "RANK" in os.environ
    mode = new_mode(options)
    _prepare(options, mode)
    process, status = os.getpid(), 0
    mode.__enter__()

    # The script's threads and exit handlers outlast its last line, and belong to the run.
    @atexit.register
    @functools.cache
    def finish() -> None:
        if os.getpid() == process:
            mode.__exit__()
            rank = substitutes.ranks[0] if substitutes.ranks else own_rank
            measured = report.measure(mode, options, status) | {"rank": rank}
            journal.post(f"report-{process}", json.dumps(measured).encode())

    def before_exit(given: int) -> None:
        nonlocal status
        status = given
        finish()

    own_rank = peers.rank_in(os.environ) if peers.is_launched else None
    substitutes.before_exit.append(before_exit)
    is_module = program[0] == "-m"
    status = launch.run(program[is_module], program[is_module + 1 :], is_module)
    return status


if __name__ == "__main__":
    journal.folder = Path(sys.argv[1])
    peers.take_claim()
    sys.exit(run(pickle.loads((journal.folder / "options").read_bytes()), sys.argv[2:]))
