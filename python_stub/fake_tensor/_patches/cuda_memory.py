"""Connects the memory statistics of `torch.cuda` and `torch.accelerator` to the ledger."""

from typing import Any

import torch

from .. import _C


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
        "reserved_bytes_by_private_pools": {},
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
