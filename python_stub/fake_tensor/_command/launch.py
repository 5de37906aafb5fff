"""Runs a script or a module as `python` would."""

import os
import pkgutil
import runpy
import sys
from types import ModuleType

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


def run(program: str, arguments: list[str], is_module: bool) -> tuple[int, bool]:
    """Gives the exit status, and whether the script ended because a device was full."""
    sys.argv = [program, *arguments]
    try:
        _execute(program, is_module)
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return int(stop.code or 0), bool(stop.code) and _is_about_memory(stop)
        print(stop.code, file=sys.stderr)
        return 1, _is_about_memory(stop)
    except BaseException as error:
        trace = error.__traceback__
        while trace is not None and trace.tb_frame.f_globals["__name__"] in (__name__, "runpy"):
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        return _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1, _is_about_memory(error)
    return 0, False
