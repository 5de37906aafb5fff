"""What a virtual machine is made of, and what its ledgers hold."""

from typing import Literal, NamedTuple

import torch

from . import _C


class Gpu(NamedTuple):
    """A kind of GPU, for one that has no profile."""

    capability: tuple[int, int]
    """Such as (8, 6)."""
    memory: int
    """In bytes."""
    name: str = "Virtual GPU"
    """The name of a profile's card also brings its multiprocessors, clocks and cache."""


def native_gpu(gpu: str | Gpu) -> _C.Gpu:
    if isinstance(gpu, str):
        return _C.Gpu(gpu)
    match gpu:
        case Gpu((int(major), int(minor)), int(memory), str(name)):
            return _C.Gpu(major, minor, memory, name)
    raise TypeError(
        'FakeTensorMode: gpu must be a profile such as "H100", or like '
        f"Gpu(capability=(8, 6), memory=24 * 2**30), but is {gpu!r}"
    )


class Transfer(NamedTuple):
    """The copies between devices, or the waits for one, that an operator made on one line."""

    kind: Literal["host_to_device", "device_to_host", "peer", "synchronization"]
    """In a synchronization the host needs a value or a size, as in `item` and `nonzero`."""
    op: str
    """Such as "aten::_to_copy"."""
    location: str
    """The user's "file:line"."""
    source: torch.device
    destination: torch.device
    blocking: bool
    """Whether the host waits for the device."""
    bytes: int
    """Over all the times."""
    times: int

    def __str__(self) -> str:
        return _C.describe_transfer(self)


class MemoryUsage(NamedTuple):
    """The bytes in use on one device. The peaks are those of the mode's whole life."""

    allocated: int
    """By tensors, rounded as PyTorch's caching allocator does."""
    peak_allocated: int
    reserved: int
    """By the allocator, its cache included."""
    peak_reserved: int
