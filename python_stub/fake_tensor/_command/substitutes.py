"""What the command puts in place of torch.compile and of `os._exit`."""

import torch

from .._patching.functions import Function
from . import unseen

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
