"""Takes the mode along to the threads that a library starts to do its caller's work."""

import inspect
import threading

from .. import _C
from .._core.scopes import entered_mode
from .._patching import functions
from .._patching.functions import Function

_PASSED_OVER = ("threading", "concurrent.futures.thread", functions.__name__, __name__)
_STARTERS = (
    "torch.utils.data.dataloader",  # pins batches
    "torch.nn.parallel.parallel_apply",  # runs the replicas of DataParallel
    "transformers.core_model_loading",  # moves the weights of from_pretrained
)

follow_every_thread = False
"""The command sets it: there, the whole script is on the virtual machine."""


def _starter() -> str:
    """The module whose code asked for a thread."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__") in _PASSED_OVER:
        frame = frame.f_back
    return "" if frame is None else frame.f_globals.get("__name__", "")


def start(original: Function, thread: threading.Thread) -> None:
    mode = entered_mode()
    if mode is not None and (follow_every_thread or _C.is_computing() or _starter() in _STARTERS):
        run = thread.run

        def run_in_mode() -> None:
            # A thread that refers to itself would keep its arguments until the next collection.
            vars(thread).pop("run", None)
            with mode:
                run()

        vars(thread)["run"] = run_in_mode
    original(thread)
