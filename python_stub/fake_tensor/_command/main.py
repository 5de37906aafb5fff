"""Runs an unmodified script on a virtual machine, and reports what it did there."""

import argparse
import atexit
import contextlib
import functools
import json
import os
import sys
from collections.abc import Callable

from .. import _C, _errors
from .._mode import Assumption, FakeTensorMode, Number
from .._patches import lifetimes, threads
from . import arguments, launch, report, substitutes
from .checkpoints import protect_checkpoints
from .scratch_files import real_open
from .steps import steps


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


def _publish(options: argparse.Namespace, run: report.Run) -> None:
    with contextlib.suppress(OSError, ValueError):  # the script may have closed it
        sys.stdout.flush()
    print(report.as_text(run), file=sys.__stderr__, flush=True)
    for path, content in ((options.json, report.as_json), (options.trace, report.as_trace)):
        if path is not None:
            text = json.dumps(content(run), allow_nan=False)
            with real_open(path, "w") as file:
                print(text, file=file)


def main() -> int:
    parser = arguments.new_parser()
    options = arguments.parse(parser)
    answers = dict(options.assume or ())
    try:
        mode = FakeTensorMode(
            gpu=options.gpu,
            devices=options.devices,
            memory_limit="gpu" if options.enforce_memory else None,
            unknown_values=_answering(answers) if answers else "assume",
            save_unknown=True,
            compile_kernels=options.compile_kernels,
        )
    except ValueError as error:
        parser.error(str(error))
    run = report.Run(mode, options.script, protect_checkpoints(), substitutes.notes)
    # In this order, so that the command's patches see a call first.
    lifetimes.begin(lifetimes.Lifetime.FIRST_MODE)
    lifetimes.begin(lifetimes.Lifetime.COMMAND)
    _hide_real_gpus()
    threads.follow_every_thread = True
    _errors.look_past_libraries = True
    steps.follow(options.max_steps)
    if options.eager:
        substitutes.skip_compilation()
    if options.trace:
        mode._mode.start_timeline()

    process = os.getpid()
    mode.__enter__()

    # The script's threads and exit handlers outlast its last line, and belong to the run.
    @atexit.register
    @functools.cache
    def finish() -> None:
        if os.getpid() != process:
            return
        mode.__exit__()
        for place in answers:
            if not any(made.location.endswith(place) for made in mode.assumptions):
                run.notes.add(f"--assume had no use, since nothing was assumed at {place[1:]}")
        _publish(options, run)

    def before_exit(status: int) -> None:
        run.status = status
        finish()

    substitutes.before_exit.append(before_exit)
    run.status = launch.run(options.script, options.arguments, options.is_module)
    return run.status
