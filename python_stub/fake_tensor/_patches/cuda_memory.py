"""Connects the memory statistics of `torch.cuda` and `torch.accelerator` to the ledger."""

from typing import Any

import torch

from .. import _C


def allocator(index: int) -> _C.Allocator:
    return _C.current_mode().allocator(_C.resolve_device(index))


def _zeros() -> dict[str, int]:
    return dict.fromkeys(("current", "peak", "allocated", "freed"), 0)


def stats(index: int) -> dict[str, Any]:
    stats = allocator(index).stats()
    return stats | {
        # No stream is ever busy, so a block is active only while it is allocated.
        "active": stats["allocation"],
        "active_bytes": stats["allocated_bytes"],
        "num_device_alloc": stats["segment"]["all"]["allocated"],
        "num_device_free": stats["segment"]["all"]["freed"],
        "num_sync_all_streams": stats["num_alloc_retries"],
        "num_oom_rejections": 0,
        "max_split_size": -1,
        "oversize_allocations": _zeros(),
        "oversize_segments": _zeros(),
    }


def empty_cache() -> None:
    for index in range(_C.current_mode().devices):
        allocator(index).empty_cache()


def set_fraction(fraction: float, index: int) -> None:
    allocator(index).fraction = fraction


def free_and_total(index: int) -> tuple[int, int]:
    return allocator(index).available(), _C.current_mode().gpu.memory


def mem_get_info(device: Any = None) -> tuple[int, int]:
    return free_and_total(torch.cuda._utils._get_device_index(device, optional=True))
