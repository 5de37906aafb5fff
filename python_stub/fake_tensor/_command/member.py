"""Puts one process of a run on the virtual machine, and posts what happened there."""

import argparse
import atexit
import contextlib
import functools
import inspect
import json
import os
import pickle
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from .. import _C
from .._compile import costs
from .._core.errors import UnknownValueError
from .._core.startup import sitecustomize
from .._distributed import ranks as groups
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
    ranks,
    report,
    substitutes,
    unseen,
    visible_devices,
)
from .clocks import clocks
from .files import compile_cache, outputs
from .steps import steps

_PYTEST_VARIABLES = ("PYTEST_VERSION", "PYTEST_CURRENT_TEST")
_LARGEST_TENSOR_SAVED = 2**20
_FURTHER_FLIPS = 100
_flips: Counter[str] = Counter()


def _is_in_a_test() -> bool:
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__") != "unittest.case":
        frame = frame.f_back
    return frame is not None or any(name in os.environ for name in _PYTEST_VARIABLES)


def _answer(options: argparse.Namespace, proposed: Assumption) -> Number | None:
    for place, value in dict(options.assume).items():
        if proposed.location.endswith(place):
            return value
    if _is_in_a_test():
        raise UnknownValueError(
            f"{proposed.op} needs values that a dry run does not know, and a test must not pass on "
            "assumed ones. Run the tests with `pytest --fake-cuda`, which computes them."
        )
    if not (options.assumes_worst and report.is_chance(proposed)):
        return None
    # A loop that draws until it is lucky would never end.
    _flips[proposed.location] += 1
    if _flips[proposed.location] > options.times_assumed[proposed.location] + _FURTHER_FLIPS:
        return None
    return type(proposed.answer)(not proposed.answer)


def new_mode(options: argparse.Namespace) -> FakeTensorMode:
    return FakeTensorMode(
        gpu=options.gpu,
        devices=visible_devices.at_start(options.devices),
        memory_limit="gpu" if options.enforce_memory else None,
        unknown_values=functools.partial(_answer, options),
        save_unknown=True,
        compile_kernels=options.compile_kernels,
        profile=True,
        network=options.network,
    )


@contextlib.contextmanager
def new_run(options: argparse.Namespace) -> Iterator[tuple[Path, Path]]:
    """Prepares the folders that members share. Gives one to work in, and one for the outputs."""
    with (
        outputs.new_run() as (work, folder),
        compile_cache.opened(_C.Gpu(options.gpu), options.compile_kernels),
    ):
        journal.folder = work / "journal"
        journal.folder.mkdir()
        journal.post("options", pickle.dumps(options))
        yield work, folder


def set_variables(options: argparse.Namespace) -> None:
    """Those of every run, for its first process and all that it starts."""
    if not options.unprotected:  # compiled modules would be dropped with the other files
        sys.dont_write_bytecode, os.environ["PYTHONDONTWRITEBYTECODE"] = True, "1"
    for name in (*_PYTEST_VARIABLES, sitecustomize.RANK):
        os.environ.pop(name, None)
    os.environ.update(compile_cache.variables())


def _after_fork() -> None:
    """A forked child is outside the mode. As for real, it has GPUs unless its parent used one."""
    if ranks.this.mode is None:  # the parent has only preloaded packages
        return
    used = report.used_devices(ranks.this.mode)
    machine = ranks.this.machine

    def notice() -> None:
        if used:
            return sitecustomize.note_not_followed(machine["journal"])
        own = machine | {"rank": sitecustomize.take_rank()}
        sitecustomize.register(own)
        join(own)
        return None

    _C.require_cuda_startup()
    if sitecustomize.WORKER not in os.environ:
        sitecustomize.before_first_question(torch.cuda, notice)


@functools.cache
def change_process() -> None:
    """A forked child has these changes from its parent."""
    options = journal.options()
    visible_devices.hide_real_gpus()
    # In this order, so that the command's patches see a call first.
    lifetimes.begin(lifetimes.FIRST_MODE)
    lifetimes.add(patches.PATCHES)
    lifetimes.begin(lifetimes.COMMAND)
    caught_errors.watch()
    caught_errors.watch_threads()
    os.register_at_fork(after_in_child=_after_fork)
    _C.look_past_libraries()
    threads.follow_every_thread = groups.stands_in_for_gloo = True
    RecordWriter.leaves_out = True
    if not options.keep:
        RecordWriter.largest_written = _LARGEST_TENSOR_SAVED
    steps.watch_optimizers()
    missing.stand_in(options)


def _prepare(options: argparse.Namespace, mode: FakeTensorMode) -> None:
    unseen.owner = os.getpid()
    journal.append("processes", unseen.owner)
    change_process()
    if options.eager:
        substitutes.skip_compilation()
    mode._mode.reaches_groups = True
    mode._mode.assumes_worst = options.assumes_worst
    steps.follow(options.max_steps, mode)
    clocks.follow(mode._mode.clock)
    if options.assumes_worst:  # other answers may keep a loop from ending
        timer = threading.Timer(options.seconds_at_worst, os.kill, (os.getpid(), signal.SIGTERM))
        timer.daemon = True
        timer.start()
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


def join(machine: dict[str, Any], words: list[str] | None = None) -> FakeTensorMode:
    """For the rest of the process. `words` would start it again."""
    journal.folder = Path(machine["journal"])
    options, process, life = journal.options(), os.getpid(), report.begin_life()
    mode = new_mode(options)
    ranks.this = ranks.Process(machine, words or [sys.executable, *sys.orig_argv[1:]], mode)
    _prepare(options, mode)
    mode.__enter__()

    # The script's threads and exit handlers outlast its last line, and belong to the run.
    @atexit.register
    def finish(status: int = 0) -> None:
        if os.getpid() != process or finish not in substitutes.before_exit:
            return
        substitutes.before_exit.clear()
        caught_errors.note_those_alive()
        for name in steps.never_stepped():
            way_out = "Its state is not in the peak. Run until it does."
            unseen.add("optimizer", "unknown", f"the optimizer {name} never stepped", way_out)
        for name in sorted(costs.uninterpreted):
            cause = f"the Triton kernel {name} could not be sampled, so its time is a guess"
            unseen.add("substitute", "fits", cause, "It counts as one pass over its tensors.")
        rank, size = ranks.this.joined or (machine["rank"], int(os.environ.get("WORLD_SIZE") or 1))
        measured = report.measure(mode, options, status, launch.died_of_memory(), life)
        journal.post(
            f"report-{process}", json.dumps(measured | {"rank": rank, "size": size}).encode()
        )

    substitutes.before_exit[:] = [finish]
    _C.note_exit_status(str(journal.folder / f"status-{process}"))
    if threading.current_thread() is threading.main_thread():
        _report_on_signals()
    return mode
