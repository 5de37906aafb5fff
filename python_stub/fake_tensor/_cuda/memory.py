"""What `torch.cuda` asks of the allocator beyond libtorch's own interface for allocators."""

from typing import Any

import torch

from .. import _C

PoolId = tuple[int, int]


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
    return allocator(index).available(), _C.current_mode().gpu.memory


def enter_pool(index: int, pool: PoolId) -> None:
    allocator(index).hold_pool(pool, 1)
    allocator(index).enter_pool(pool)


def leave_pool(index: int, pool: PoolId) -> None:
    allocator(index).leave_pool(pool)


def release_pool(index: int, pool: PoolId) -> None:
    allocator(index).hold_pool(pool, -1)
