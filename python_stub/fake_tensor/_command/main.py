"""Runs an unmodified script on a virtual machine, and reports what it did there."""

import argparse
import atexit
import contextlib
import json
import os
import runpy
import sys
from pathlib import Path

from .. import _C
from .._mode import FakeTensorMode
from .._patches import lifetimes, threads
from . import report, substitutes
from .checkpoints import protect_checkpoints
from .scratch_files import real_open

_INTERRUPTED = 130


def _script(text: str) -> str:
    if not os.path.isfile(text):
        raise argparse.ArgumentTypeError(f"there is no file {text}")
    return text


def _output(text: str) -> Path:
    path = Path(text).absolute()  # the script may change directory
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"cannot write to {text}")
    return path


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fake-tensor", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--gpu", default="A100-80GB", help="the GPU profile (default: %(default)s)")
    add("--devices", type=int, default=8, metavar="N", help="how many (default: %(default)s)")
    add("--enforce-memory", action="store_true", help="raise OutOfMemoryError on a full device")
    add("--eager", action="store_true", help="skip torch.compile, which is quicker")
    add("--compile-kernels", action="store_true", help="check that Triton kernels build")
    add("--json", type=_output, metavar="FILE", help="write the whole report as JSON")
    add("--trace", type=_output, metavar="FILE", help="write a trace that Perfetto opens")
    add("script", type=_script, help="a Python file")
    # argparse would otherwise list these among the missing arguments.
    add("arguments", nargs=argparse.REMAINDER, help="passed on to the script").required = False
    return parser


def _hide_real_gpus() -> None:
    """The driver reads the variable once, so the script sees its own value again."""
    name = "CUDA_VISIBLE_DEVICES"
    before = os.environ.pop(name, None)
    os.environ[name] = ""
    _C.has_working_gpu()
    del os.environ[name]
    if before is not None:
        os.environ[name] = before


def _run(script: str, arguments: list[str]) -> int:
    """As `python script arguments` would, giving its exit status."""
    sys.argv = [script, *arguments]
    sys.path[0] = os.path.dirname(os.path.realpath(script))
    path = os.path.abspath(script)
    try:
        runpy.run_path(path, run_name="__main__")
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return int(stop.code or 0)
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException as error:
        trace = error.__traceback__
        while trace is not None and trace.tb_frame.f_code.co_filename != path:
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        return _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _publish(options: argparse.Namespace, run: report.Run) -> None:
    with contextlib.suppress(OSError, ValueError):  # the script may have closed it
        sys.stdout.flush()
    print(report.as_text(run), file=sys.__stderr__)
    for path, content in ((options.json, report.as_json), (options.trace, report.as_trace)):
        if path is not None:
            text = json.dumps(content(run), allow_nan=False)
            with real_open(path, "w") as file:
                print(text, file=file)


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    try:
        mode = FakeTensorMode(
            gpu=options.gpu,
            devices=options.devices,
            memory_limit="gpu" if options.enforce_memory else None,
            unknown_values="assume",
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
    if options.eager:
        substitutes.skip_compilation()
    if options.trace:
        mode._mode.start_timeline()

    # The script's threads and exit handlers outlast its last line, and belong to the run.
    process = os.getpid()
    mode.__enter__()

    @atexit.register
    def finish() -> None:
        if os.getpid() == process:
            mode.__exit__()
            _publish(options, run)

    run.status = _run(options.script, options.arguments)
    return run.status
