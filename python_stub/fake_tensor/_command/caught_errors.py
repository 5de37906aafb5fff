"""Notices errors after which a script goes on: ours that it caught, and those that end a thread."""

import os
import threading
import weakref

from .._core import errors
from . import unseen

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_alive: weakref.WeakSet[errors.Error] = weakref.WeakSet()


def _note(error: errors.Error) -> None:
    """A traceback starts in the frame that caught it. If that is ours, it was expected."""
    trace = error.__traceback__
    file = "" if trace is None else trace.tb_frame.f_code.co_filename
    if not file.startswith(_OURS):
        place = f" at {file}:{trace.tb_lineno}" if trace is not None else ""
        cause = f"an error of fake-tensor was caught{place}, so work may have been skipped"
        unseen.add("caught error", "unknown", cause, " ".join(str(error).split()))


def watch() -> None:
    """To hold an error would keep the tensors of its frames, so it is noted when it is freed."""

    def init(self: errors.Error, *args: object) -> None:
        RuntimeError.__init__(self, *args)
        _alive.add(self)

    for name, method in (("__init__", init), ("__del__", _note)):
        setattr(errors.Error, name, method)


def note_those_alive() -> None:
    for error in list(_alive):
        _note(error)


def watch_threads() -> None:
    show = threading.excepthook

    def note(failure: threading.ExceptHookArgs) -> None:
        if failure.exc_type is not SystemExit:
            cause = f"a thread ended with {failure.exc_type.__name__}, and left its work undone"
            unseen.add("thread", "unknown", cause, str(failure.exc_value))
        show(failure)

    threading.excepthook = note
