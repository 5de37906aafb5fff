"""Runs a script or a module as `python` would."""

import atexit
import contextlib
import os
import pkgutil
import runpy
import sys
import threading
from types import ModuleType
from typing import NoReturn

import torch

_INTERRUPTED = 130


def _execute(program: str, is_module: bool) -> None:
    # Unlike runpy's public functions, this leaves `__main__` to threads and exit handlers.
    main = sys.modules["__main__"] = ModuleType("__main__")
    if is_module:
        sys.path[0] = os.getcwd()
        return runpy._run_module_as_main(program)  # type: ignore[attr-defined]
    if pkgutil.get_importer(program) is not None:  # a zip file
        sys.path[0] = program
        return runpy._run_module_as_main("__main__", False)  # type: ignore[attr-defined]
    sys.path[0] = os.path.dirname(os.path.realpath(program))
    main.__file__ = os.path.abspath(program)
    with open(program, "rb") as file:
        code = pkgutil.read_code(file)
        file.seek(0)
        code = code or compile(file.read(), main.__file__, "exec", dont_inherit=True)
    exec(code, vars(main))


def _is_about_memory(error: BaseException | None) -> bool:
    seen = set()
    while error is not None and error not in seen:
        seen.add(error)
        error = error.__cause__ or error.__context__
    return any(isinstance(each, torch.OutOfMemoryError) for each in seen)


def died_of_memory() -> bool:
    """Whether this process is ending because a device was full."""
    return _is_about_memory(getattr(sys, "last_value", None))


def is_python(word: str) -> bool:
    """As opposed to the first word of another launch line, such as `torchrun` or `./run.sh`."""
    if not os.path.isfile(word) or word.endswith(".sh"):
        return False
    with open(word, "rb") as file:
        start = file.readline(256)
    return word.endswith(".py") or b"python" in start or not start.startswith((b"#!", b"\x7fELF"))


def run(words: list[str]) -> int:
    """`words` are a script, or "-m" and a module, and then the arguments. Gives the exit status."""
    is_module = words[0] == "-m"
    sys.argv = words[is_module:]
    try:
        _execute(sys.argv[0], is_module)
    except SystemExit as stop:
        sys.last_value = stop if stop.code else None
        if stop.code is None or isinstance(stop.code, int):
            return int(stop.code or 0)
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException as error:
        sys.last_value = error
        trace = error.__traceback__
        while trace is not None and trace.tb_frame.f_globals["__name__"] in (__name__, "runpy"):
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        return _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    return 0


def exit_early(status: int) -> NoReturn:
    """Ends as Python does, but without taking the modules apart, which may take a second."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    with contextlib.suppress(OSError, ValueError):
        sys.stderr.flush()
    os._exit(status)
