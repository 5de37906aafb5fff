"""Process groups: their shape, and the backend that they get in a mode."""

import inspect
import os
from functools import partial
from typing import Any

import torch

from .. import _C
from .._patching.functions import Function

_PREFIX = "virtual_"

job: _C.Job | None = None
"""That of the default group, if one of its groups has our backend."""
stands_in_for_gloo = False
"""The command sets it: there, CPU tensors are fake too, and some ranks may not run."""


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


def _new_gloo(store: Any, rank: int, size: int) -> Any:
    gloo: Any = torch.distributed.ProcessGroupGloo
    options = gloo._Options()
    options._devices = [gloo.create_device(hostname="127.0.0.1")]
    return gloo(store, rank, size, options)


def join(store: Any, rank: int, **launcher: Function) -> None:
    global job
    job = _C.Job(store, rank, _new_gloo, **launcher)


def _create(kind: str, options: Any, _backend_options: Any) -> Any:
    assert job is not None
    members = options.global_ranks_in_group or list(range(options.group_size))
    return job.new_backend(kind, f"{options.group_id}/{kind}", members)


def _registered(kind: str, is_alone: bool) -> str:
    """A group keeps one backend of each type, so ours is of no known type beside the real Gloo."""
    c10d: Any = torch.distributed.distributed_c10d
    name, types = _PREFIX + kind, c10d.ProcessGroup.BackendType
    c10d.Backend._plugins[name.upper()] = c10d.Backend._BackendPlugin(partial(_create, kind), True)
    c10d.Backend.backend_type_map[name] = getattr(types, kind.upper()) if is_alone else types.CUSTOM
    vars(c10d).get("_FR_SELF_RECORDING_BACKENDS", set[str]()).add(name)  # so that none is attached
    return name


def _backend_for(device: str, name: str) -> str:
    if name.startswith("nccl"):
        return _registered("nccl", is_alone=True)
    if name == "gloo" and (stands_in_for_gloo or device == "cuda" and _C.is_computing()):
        return _registered("gloo", is_alone=stands_in_for_gloo)
    return name


def new_process_group(original: Function, *args: Any, **kwargs: Any) -> Any:
    """PyTorch makes the group with our backends, and it then gets the names that were asked."""
    global job
    c10d: Any = torch.distributed.distributed_c10d
    bound = inspect.signature(original).bind(*args, **kwargs)
    given = bound.arguments
    is_default = not given["global_ranks_in_group"]
    if is_default and not stands_in_for_gloo:
        job = None
    if not _C.in_mode():
        return original(*args, **kwargs)
    backend, config = given["backend"], c10d.BackendConfig(given["backend"])
    asked = config.get_device_backend_map()
    ours = {device: _backend_for(device, name) for device, name in asked.items()}
    if ours == asked:
        return original(*args, **kwargs)
    if job is None:
        rank = given["group_rank"] if is_default else c10d.get_rank()
        size = given["group_size"] if is_default else c10d.get_world_size()
        join(_C.outlasting_store(given["store"], rank, size), rank)
    given["backend"] = ",".join(f"{device}:{name}" for device, name in ours.items())
    group, store = original(*bound.args, **bound.kwargs)
    if isinstance(group, c10d.ProcessGroup):
        default = "nccl" if _PREFIX + "nccl" in ours.values() else next(iter(asked.values()))
        group._set_default_backend(c10d.Backend.backend_type_map[default])
        c10d._world.pg_map[group], c10d._world.pg_backend_config[group] = (
            (backend, store),
            str(config),
        )
    return group, store


def _all_run() -> bool:
    return job is None or job.all_run or not torch.distributed.is_initialized()


def without_other_ranks(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Unless all run, each rank saves its shards of a checkpoint with an index of its own."""
    return original(*args, **(kwargs if _all_run() else kwargs | {"use_collectives": False}))


def plan_alone(
    original: Function, self: Any, step: str, map_fun: Function, reduce_fun: Function
) -> Any:
    """The coordinator would send every rank the plan for its own shards."""
    return original(self, step, map_fun, reduce_fun) if _all_run() else reduce_fun([map_fun()])[0]
