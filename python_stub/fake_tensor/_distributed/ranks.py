"""Process groups: their shape, and how a script becomes one rank of a "fake" one."""

import inspect
import os
from typing import Any

import torch

from .._patching.functions import Function

joined: list[tuple[int, int]] = []
"""This process's rank and the world size, from each `init_process_group` under the command."""


def ranks_and_nodes(group: Any) -> tuple[int, int, int]:
    """How many of each the group has, and a number that stands for it."""
    c10d = torch.distributed.distributed_c10d
    if isinstance(group, str):
        group = c10d._resolve_process_group(group)  # type: ignore[arg-type]
    elif isinstance(group, torch.ScriptObject):
        group = c10d.ProcessGroup.unbox(group)
    ranks = c10d._world.pg_group_ranks.get(group) or range(group.size())
    per_node = int(os.environ.get("LOCAL_WORLD_SIZE") or torch.cuda.device_count() or 1)
    return len(ranks), len({rank // per_node for rank in ranks}), hash(group.group_name)


def init_process_group(original: Function, *args: Any, **kwargs: Any) -> None:
    """Makes the script one rank of PyTorch's "fake" process group, whatever backend it names."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    given = inspect.signature(original).bind(*args, **kwargs).arguments
    rank, size = given.get("rank", -1), given.get("world_size", -1)
    rank = rank if rank >= 0 else int(os.environ.get("RANK", 0))
    size = size if size > 0 else int(os.environ.get("WORLD_SIZE", 1))
    joined.append((rank, size))
    original("fake", rank=rank, world_size=size, store=FakeStore())


def new_group(original: Function, *args: Any, **kwargs: Any) -> Any:
    bound = inspect.signature(original).bind(*args, **kwargs)
    bound.arguments.update(backend=None, backend_options=None)
    return original(*bound.args, **bound.kwargs)


def start_pipeline(original: Function, /, *args: Any, **kwargs: Any) -> None:
    """A schedule refuses to infer shapes on a "fake" group, whose objects would not travel."""
    from unittest import mock

    with mock.patch("torch.distributed.get_backend", return_value="nccl"):
        original(*args, **kwargs)


def without_other_ranks(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Each rank saves its own shards of a distributed checkpoint, with an index of its own."""
    has_ranks = torch.distributed.is_initialized() and torch.distributed.get_world_size() > 1
    return original(*args, **(kwargs | {"use_collectives": False} if has_ranks else kwargs))


def plan_alone(
    _original: Function, _self: Any, _step: str, map_fun: Function, reduce_fun: Function
) -> Any:
    """The coordinator would send every rank the plan for its own shards."""
    return reduce_fun([map_fun()])[0]
