"""Connects the memory statistics of `torch.cuda` and `torch.accelerator` to the ledger."""

from collections.abc import Callable
from typing import Any

import torch

from . import _C
from ._patching import around, in_place, when_faking


def _allocator(index: int) -> _C.Allocator:
    return _C.current_mode().machine.allocator(index)


def _zeros() -> dict[str, int]:
    return dict.fromkeys(("current", "peak", "allocated", "freed"), 0)


def _stats(index: int) -> dict[str, Any]:
    stats = _allocator(index).stats()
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


def _empty_cache() -> None:
    for index in range(_C.current_mode().devices):
        _allocator(index).empty_cache()


def _reset_peaks(index: int) -> None:
    _allocator(index).reset_peaks()


def _reset_totals(index: int) -> None:
    _allocator(index).reset_totals()


def _set_fraction(fraction: float, index: int) -> None:
    _allocator(index).fraction = fraction


def _free_and_total(index: int) -> tuple[int, int]:
    return _allocator(index).available(), _C.current_mode().gpu.memory


_ANSWERS: dict[str, Callable[..., Any]] = {
    "_cuda_memoryStats _accelerator_getDeviceStats": _stats,
    "_cuda_emptyCache _accelerator_emptyCache": _empty_cache,
    "_cuda_resetPeakMemoryStats _accelerator_resetPeakStats": _reset_peaks,
    "_cuda_resetAccumulatedMemoryStats _accelerator_resetAccumulatedStats": _reset_totals,
    "_cuda_setMemoryFraction": _set_fraction,
    "_cuda_getMemoryFraction": lambda index: _allocator(index).fraction,
    "_cuda_getAllocatorBackend": lambda: "native",
    "_accelerator_emptyHostCache": lambda: None,
    "_accelerator_getMemoryInfo": _free_and_total,
    "_accelerator_isAllocatorInitialized": lambda: True,
}

for _names, _answer in _ANSWERS.items():
    for _name in _names.split():
        when_faking(torch._C, _name)(_answer)


@in_place(torch.cuda.mem_get_info)
def _mem_get_info(original: Callable[..., tuple[int, int]], device: Any = None) -> tuple[int, int]:
    if not _C.is_faking():
        return original(device)
    return _free_and_total(torch.cuda._utils._get_device_index(device, optional=True))


@around(torch.UntypedStorage, "resize_")
def _resize(original: Callable[..., Any], self: torch.UntypedStorage, size: int) -> Any:
    """FSDP frees and regains its parameters this way."""
    if _C.storage_device(self) is None:
        return original(self, size)
    _C.resize_storage(self, size)
    return self
