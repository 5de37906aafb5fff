"""What the command puts in place of torch.compile and of a distributed script's other ranks."""

import inspect
import os
from typing import Any

import torch

from .._patches.functions import Function
from . import peers, unseen

ranks: list[int] = []
"""Those that this process has been."""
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
    except SystemExit as stop:  # it would have ended only that process
        if stop.code:
            raise
    return None


def init_process_group(original: Function, *args: Any, **kwargs: Any) -> None:
    """Makes the script one rank of PyTorch's "fake" process group, whatever backend it names."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    given = inspect.signature(original).bind(*args, **kwargs).arguments
    rank, size = given.get("rank", -1), given.get("world_size", -1)
    rank = rank if rank >= 0 else int(os.environ.get("RANK", 0))
    size = size if size > 0 else int(os.environ.get("WORLD_SIZE", 1))
    ranks.append(rank)
    if size > 1:
        note(f"the script ran as rank {rank} of {size}, and collectives took the ranks to be alike")
    original("fake", rank=rank, world_size=size, store=FakeStore())


def new_group(original: Function, *args: Any, **kwargs: Any) -> Any:
    bound = inspect.signature(original).bind(*args, **kwargs)
    bound.arguments.update(backend=None, backend_options=None)
    return original(*bound.args, **bound.kwargs)


def start_pipeline(original: Function, /, *args: Any, **kwargs: Any) -> None:
    """It refuses to infer shapes on a "fake" group, whose objects would not travel."""
    from unittest import mock

    with mock.patch("torch.distributed.get_backend", return_value="nccl"):
        original(*args, **kwargs)
