"""What `torch.cuda` asks of the allocator beyond libtorch's own interface for allocators."""

import itertools
from typing import Any

import torch

from .. import _C

PoolId = tuple[int, int]
_pools = itertools.count(1)


def allocator(index: int) -> _C.Allocator:
    return _C.current_mode().allocator(_C.resolve_device(index))


def allocators() -> list[_C.Allocator]:
    return [allocator(index) for index in range(_C.current_mode().devices)]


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


def mem_get_info(device: Any = None) -> tuple[int, int]:
    index = torch.cuda._utils._get_device_index(device, optional=True)
    return torch._C._accelerator_getMemoryInfo(index)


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
