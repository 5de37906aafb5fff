"""Runs functions in forks of the command, each of which may run jobs of its own."""

import contextlib
import os
import pickle
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any, NoReturn, TypeVar

from .files.kernel import call

T = TypeVar("T")
END_WITH_PARENT = 1  # for prctl
ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def is_from_terminal(number: int) -> bool:
    """Such an interrupt reaches every process by itself."""
    with contextlib.suppress(OSError), open("/dev/tty") as terminal:
        return number == signal.SIGINT and os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


@contextlib.contextmanager
def handling_endings(handler: Any) -> Iterator[None]:
    """For the signals that end a process, unless they are ignored."""
    before = {x: signal.getsignal(x) for x in ENDINGS if signal.getsignal(x) != signal.SIG_IGN}
    for number in before:
        signal.signal(number, handler)
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def _be_fork(work: Callable[[], object], result: IO[bytes]) -> NoReturn:
    call("prctl", END_WITH_PARENT, signal.SIGKILL)
    process = os.getpid()
    try:
        outcome = work()
    except BaseException as error:
        if os.getpid() != process:  # the script is a further fork, and this is how it exits
            raise
        outcome = error
    try:
        pickle.dump(outcome, result)
        result.flush()
    finally:
        os._exit(0)


def each(
    works: Sequence[Callable[[], T]], has_room: Callable[[int], bool] = lambda _: False
) -> Iterator[tuple[int, T | Exception]]:
    """Gives each one's index and its result or error, as they end.

    `has_room` gets the number that are running, and says whether another may start beside them.
    """
    waiting = list(reversed(range(len(works))))
    running: dict[int, tuple[int, IO[bytes]]] = {}
    is_interrupted = False

    def pass_on(number: int, _frame: object) -> None:
        nonlocal is_interrupted
        is_interrupted = True
        waiting.clear()
        for process in () if is_from_terminal(number) else running:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, number)

    while waiting or running:
        while waiting and (not running or has_room(len(running))):
            index, result = waiting.pop(), tempfile.TemporaryFile()
            sys.stdout.flush()
            if (child := os.fork()) == 0:
                _be_fork(works[index], result)
            running[child] = index, result
        with handling_endings(pass_on):
            while (ended := os.wait()[0]) not in running:  # a shell may have left us its children
                pass
        index, written = running.pop(ended)
        with written:
            written.seek(0)
            content = written.read()
        outcome: Any = pickle.loads(content) if content else ChildProcessError("it was killed")
        if isinstance(outcome, KeyboardInterrupt):
            is_interrupted = True
            waiting.clear()
        if not is_interrupted:
            yield index, outcome
    if is_interrupted:
        raise KeyboardInterrupt


def one(work: Callable[[], T]) -> T:
    [(_, outcome)] = each([work])
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
