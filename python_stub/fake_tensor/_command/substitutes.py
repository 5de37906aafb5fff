"""What the command puts in place of torch.compile, of spawned processes and of `os._exit`."""

from typing import Any

import torch

from .._patching.functions import Function
from . import peers, unseen

before_exit: list[Function] = []


def note(difference: str) -> None:
    unseen.add("substitute", "fits", difference)


def exit_at_once(original: Function, status: int) -> None:
    """`os._exit` runs no exit handler, and so would leave no report."""
    try:
        for function in before_exit:
            function(status)
    finally:
        original(status)


def skip_compilation() -> None:
    note("torch.compile was skipped (--eager), and fused kernels may need less memory")
    torch.compiler.set_stance("force_eager")


def spawn_only_the_first(original: Function, fn: Function, **options: Any) -> Any:
    """A new process would have no virtual machine."""
    if not options["join"] or options["nprocs"] < 1:
        return original(fn, **options)
    note(f"of {options['nprocs']} spawned processes, only the first ran")
    peers.is_launched = False
    try:
        fn(0, *options["args"])
    except SystemExit as stop:  # an exit would have ended only that process
        if stop.code:
            raise
    return None
