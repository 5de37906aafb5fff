"""Connects the memory statistics of `torch.cuda` and `torch.accelerator` to the ledger."""

import itertools
from typing import Any

import torch

from .. import _C

PoolId = tuple[int, int]
_pools = itertools.count(1)


def allocator(index: int) -> _C.Allocator:
    return _C.current_mode().allocator(_C.resolve_device(index))


def stats(index: int) -> dict[str, Any]:
    stats = allocator(index).stats()
    return stats | {
        # No stream is ever busy, so a block is active only while it is allocated.
        "active": stats["allocation"],
        "active_bytes": stats["allocated_bytes"],
        "num_oom_rejections": 0,
        "max_split_size": allocator(index).settings()["max_split_size"],
        "oversize_allocations": stats["oversize_allocations"]["all"],
        "oversize_segments": stats["oversize_segments"]["all"],
        "reserved_bytes_by_private_pools": {
            pool_id(number): figures
            for number, figures in stats["reserved_bytes_by_private_pools"].items()
        },
    }


def allocators() -> list[_C.Allocator]:
    return [allocator(index) for index in range(_C.current_mode().devices)]


def empty_cache() -> None:
    for each in allocators():
        each.empty_cache()


def clear_workspaces() -> None:
    for each in allocators():
        each.clear_workspaces()


def configure(options: str) -> None:
    for each in allocators():
        each.configure(options)


def configuration() -> str:
    return allocator(0).settings()["PYTORCH_CUDA_ALLOC_CONF"]


def set_fraction(fraction: float, index: int) -> None:
    allocator(index).fraction = fraction


def free_and_total(index: int) -> tuple[int, int]:
    return allocator(index).available(), _C.current_mode().gpu.memory


def mem_get_info(device: Any = None) -> tuple[int, int]:
    return free_and_total(torch.cuda._utils._get_device_index(device, optional=True))


def new_pool_id(by_user: bool = True) -> PoolId:
    """PyTorch numbers a graph's own pool in the first place, and a user's in the second."""
    return (0, next(_pools)) if by_user else (next(_pools), 0)


def pool_number(pool: PoolId) -> int:
    return 2 * sum(pool) + (pool[0] > 0)


def pool_id(number: int) -> PoolId:
    return (number // 2, 0) if number % 2 else (0, number // 2)


def enter_pool(index: int, pool: PoolId) -> None:
    allocator(index).hold_pool(pool_number(pool), 1)
    allocator(index).enter_pool(pool_number(pool))


def leave_pool(index: int, pool: PoolId) -> None:
    allocator(index).leave_pool(pool_number(pool))


def release_pool(index: int, pool: PoolId) -> None:
    allocator(index).hold_pool(pool_number(pool), -1)
