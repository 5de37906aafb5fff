"""Puts a new Python process on the virtual machine that its environment describes.

Python runs this file as it starts, through `fake_tensor.pth` or else through `PYTHONPATH`. It
imports nothing of ours, and not torch: a process joins once it has imported torch itself.
"""

import functools
import importlib.machinery
import importlib.util
import json
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

STARTUP = "FAKE_TENSOR_STARTUP"
"""The variable with the path of this file."""
MACHINE = "FAKE_TENSOR_MACHINE"
"""The variable with the machine, as JSON. Its "module" has a function `join`, which gets it."""
RANK = "FAKE_TENSOR_RANK"
"""Set by a rank of a dry run, so that the processes which it starts are not taken for it."""
WORKER = "FAKE_TENSOR_WORKER"
"""Set for the workers of a dry run's `DataLoader`, which stay outside the mode."""
_QUESTIONS = ("is_available", "device_count", "_lazy_init")


def _is_importing_a_library() -> bool:
    """Many ask for a GPU as they load, whatever the program goes on to do."""
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    is_main = frame is None or frame.f_globals.get("__name__") == "__main__"
    return not is_main and "-packages" in frame.f_code.co_filename


def before_first_question(cuda: Any, notice: Callable[[], None]) -> None:
    """Calls `notice` when this process first asks the module `torch.cuda` for a GPU."""
    waiting = {os.getpid()}

    def watching(function: Any) -> Any:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if os.getpid() in waiting and not _is_importing_a_library():
                waiting.clear()
                notice()
            return function(*args, **kwargs)

        return call

    for name in _QUESTIONS:
        setattr(cuda, name, watching(getattr(cuda, name)))


def append(journal: str, name: str, row: object) -> None:
    if os.path.isdir(journal):  # the run may be over
        with open(os.path.join(journal, name), "a") as file:
            file.write(json.dumps(row) + "\n")


def note_not_followed(journal: str) -> None:
    append(journal, "wanted a GPU", sys.orig_argv)


def chosen_ranks(machine: dict[str, Any], size: int) -> list[int]:
    """Those of a job that run from its start."""
    if machine["ranks"]:
        return [rank for rank in machine["ranks"] if rank < size] or [0]
    return list(range(size)) if size <= machine["most_ranks"] else [0, size - 1]


def take_rank() -> int | None:
    """The one that a launcher has just given this process, if any."""
    given = os.environ.get("RANK") or os.environ.get("LOCAL_RANK") or ""
    if not given.isdecimal() or os.environ.get(RANK) == given:
        return None
    os.environ[RANK] = given
    return int(given)


def register(machine: dict[str, Any]) -> None:
    row = {"process": os.getpid(), "rank": machine["rank"], "time": time.monotonic()}
    append(machine["journal"], "started", row)


def _is_left_out(machine: dict[str, Any], rank: int) -> bool:
    """A launcher starts each rank of its node, and most of those of a large job need not run."""
    variables = os.environ
    size = int(variables.get("WORLD_SIZE") or 1)
    if machine["nodes"] > 1 and variables.get("LOCAL_WORLD_SIZE") == str(size):
        size *= machine["nodes"]
        variables.update(WORLD_SIZE=str(size), GROUP_WORLD_SIZE=str(machine["nodes"]))
    return rank not in chosen_ranks(machine, size) and not machine.get("is_needed")


def _on_main_thread(function: Callable[[], object]) -> None:
    import ctypes

    def call(_argument: object) -> int:
        function()
        return 0

    pending = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(call)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(pending))
    ctypes.pythonapi.Py_AddPendingCall(pending, None)


class _Finder:
    """Joins the machine when torch has been imported, or our package, which imports it."""

    def __init__(self, machine: dict[str, Any]) -> None:
        self._machine = machine

    def find_spec(self, name: str, *_where: object) -> Any:
        if name not in ("torch", "fake_tensor"):
            return None
        sys.meta_path.remove(self)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            sys.meta_path.insert(0, self)
        if spec is not None:
            spec.loader.exec_module = functools.partial(self._execute, spec.loader.exec_module)
        return spec

    def _execute(self, execute: Any, module: Any) -> None:
        if self not in sys.meta_path:
            return execute(module)
        sys.meta_path.remove(self)
        execute(module)
        if importlib.util.find_spec("fake_tensor") is None:  # this is another installation
            notice = functools.partial(note_not_followed, self._machine.get("journal", ""))
            return before_first_question(sys.modules["torch.cuda"], notice)
        mode = importlib.import_module(self._machine["module"]).join(self._machine)
        if mode is not None and threading.current_thread() is not threading.main_thread():
            _on_main_thread(mode.__enter__)
        return None


def _start(machine: dict[str, Any]) -> None:
    if "journal" in machine:
        if WORKER in os.environ or not os.path.isdir(machine["journal"]):
            return
        machine["rank"] = take_rank()
        if machine["rank"] is not None and _is_left_out(machine, machine["rank"]):
            os._exit(0)
        register(machine)
    sys.meta_path.insert(0, _Finder(machine))


if __name__ == "sitecustomize":
    # The installation may have a file of this name too.
    sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]
    _theirs: Any = importlib.machinery.PathFinder.find_spec(__name__)
    if _theirs is not None:
        sys.modules[__name__] = importlib.util.module_from_spec(_theirs)
        _theirs.loader.exec_module(sys.modules[__name__])
if __name__.startswith("sitecustomize") and MACHINE in os.environ:
    if not vars(sys).setdefault("_fake_tensor_has_started", False):
        vars(sys)["_fake_tensor_has_started"] = True
        _start(json.loads(os.environ[MACHINE]))
