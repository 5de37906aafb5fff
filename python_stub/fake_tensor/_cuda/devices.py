"""Makes `torch.cuda` and `torch.accelerator` answer for the virtual machine inside a mode.

Most of the answers go beneath the public functions, where PyTorch would ask the driver.
"""

import os
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch

from .. import _C
from .._patching.functions import Function


def device_count() -> int:
    return _C.current_mode().devices


def exchange_device(index: int) -> int:
    return -1 if index < 0 else _C.exchange_device(index)


class _Properties(SimpleNamespace):
    """What `get_device_properties` gives. These are the same for every profile."""

    pci_device_id = pci_domain_id = is_integrated = is_multi_gpu_board = 0
    shared_memory_per_block = 48 * 1024
    max_threads_per_block = 1024
    regs_per_multiprocessor = 65536
    warp_size = 32
    xcc_count = None

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.uuid)


def properties(index: int) -> _Properties:
    of_profile = _C.current_mode().gpu.properties()
    uuid = f"00000000-0000-0000-0000-{index:012x}"
    return _Properties(
        **of_profile, gcnArchName=of_profile["name"], uuid=uuid, pci_bus_id=index + 1
    )


class _DefaultGenerators(tuple[torch.Generator, ...]):
    """The real generators, except inside a mode."""

    def _current(self) -> tuple[torch.Generator, ...]:
        if not _C.is_faking():
            return tuple(super().__iter__())
        return tuple(map(_C.default_generator, range(_C.current_mode().devices)))

    def __getitem__(self, index: Any) -> Any:
        return self._current()[index]

    def __iter__(self) -> Iterator[torch.Generator]:
        return iter(self._current())

    def __len__(self) -> int:
        return len(self._current())

    def __reduce__(self) -> Any:
        return tuple, (self._current(),)


def cover_default_generators(cuda: Any) -> None:
    cuda.default_generators = _DefaultGenerators(cuda.default_generators)


def start_real_cuda(original: Function) -> None:
    _C.check_for_driver()  # libtorch checks only once, and a mode may have answered that time
    original()
    cover_default_generators(torch.cuda)


_is_in_bad_fork = False


def watch_forks(_cuda: Any) -> None:
    """With no GPU, a child's CUDA call fails anyway. This gives it the error of a real machine."""
    is_in_mode = False

    def before() -> None:
        nonlocal is_in_mode
        is_in_mode = _C.is_faking() and not _C.is_computing() and not _C.has_working_gpu()

    def in_child() -> None:
        global _is_in_bad_fork
        if is_in_mode:
            _is_in_bad_fork = True
            _C.require_cuda_startup()

    os.register_at_fork(before=before, after_in_child=in_child)


def is_in_bad_fork(original: Function) -> bool:
    return (_is_in_bad_fork and not _C.is_faking()) or original()


def set_sync_debug_mode(level: int) -> None:
    if level not in (0, 1, 2):
        raise RuntimeError("invalid value of debug_mode, expected one of 0,1,2")
    _C.current_mode().sync_debug_mode = level


def start_cuda_first(original: Function, *args: Any) -> Any:
    """The first mode turns off PyTorch's check for a driver, so outside a mode we make it."""
    if not _C.is_faking() and torch.backends.cuda.is_built():
        torch.cuda._lazy_init()
    return original(*args)
