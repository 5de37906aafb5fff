"""Notes a Python process that asks for a GPU, although it is not on the virtual machine.

Python runs this file as it starts, so it imports nothing of ours, and not torch.
"""

import functools
import importlib.machinery
import importlib.util
import json
import os
import sys
from typing import Any

NOTES = "FAKE_TENSOR_OTHER_PROCESSES"
"""The variable that names the file to write to."""
CLAIM = "FAKE_TENSOR_CLAIM"
"""Only a process that is about to join the virtual machine has this variable."""


def _is_importing_a_library() -> bool:
    """Many ask for a GPU as they load, whatever the program goes on to do."""
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    is_main = frame is None or frame.f_globals.get("__name__") == "__main__"
    return not is_main and "-packages" in frame.f_code.co_filename


def watch(cuda: Any) -> None:
    """Takes the module `torch.cuda`."""
    notes, noted = os.environ.get(NOTES), set()

    def watching(function: Any) -> Any:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if notes and os.getpid() not in noted and not _is_importing_a_library():
                noted.add(os.getpid())
                if os.path.isdir(os.path.dirname(notes)):  # the run may be over
                    with open(notes, "a") as file:
                        file.write(json.dumps([os.getpid(), sys.orig_argv]) + "\n")
            return function(*args, **kwargs)

        return call

    for name in ("is_available", "device_count", "_lazy_init"):
        setattr(cuda, name, watching(getattr(cuda, name)))


class _Finder:
    def find_spec(self, name: str, path: Any, _target: object = None) -> Any:
        spec: Any = name == "torch.cuda" and importlib.machinery.PathFinder.find_spec(name, path)
        if not spec:
            return None
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: [step(module) for step in (execute, watch)]
        return spec


if __name__ == "sitecustomize":
    if CLAIM not in os.environ:
        sys.meta_path.insert(0, _Finder())
    # The installation may have a file of this name too.
    sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]
    _theirs: Any = importlib.machinery.PathFinder.find_spec(__name__)
    if _theirs is not None:
        sys.modules[__name__] = importlib.util.module_from_spec(_theirs)
        _theirs.loader.exec_module(sys.modules[__name__])
