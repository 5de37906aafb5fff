"""What a virtual machine is made of, and what its ledgers hold."""

from typing import Literal, NamedTuple

import torch

from . import _C


class Gpu(NamedTuple):
    """A kind of GPU, for one that has no profile."""

    capability: tuple[int, int]
    """Such as (8, 6)."""
    memory: int
    """In bytes. A size such as "24GB" is accepted too."""
    name: str = "Virtual GPU"
    """The name of a profile's card also brings its multiprocessors, clocks and cache."""


def bytes_in(size: str) -> int:
    count = _C.parse_size(size)
    if count is None:
        raise TypeError(f'expected a size such as "24GB", but got {size!r}')
    return count


def gpu_index(device: torch.device | str | int, caller: str) -> int:
    if not isinstance(device, int) and torch.device(device).type != "cuda":
        raise ValueError(f"{caller}: only GPUs have a ledger, and {device} is none")
    return device if isinstance(device, int) else torch.device(device).index or 0


def native_gpu(gpu: str | Gpu) -> _C.Gpu:
    if isinstance(gpu, str):
        return _C.Gpu(gpu)
    match gpu:
        case Gpu((int(major), int(minor)), int(memory), str(name)):
            return _C.Gpu(major, minor, memory, name)
        case Gpu(memory=str(size)):
            return native_gpu(gpu._replace(memory=bytes_in(size)))
    raise TypeError(
        'FakeTensorMode: gpu must be a profile such as "H100", or like '
        f"Gpu(capability=(8, 6), memory=24 * 2**30), but is {gpu!r}"
    )


def native_limit(limit: int | str | None) -> int | None:
    if isinstance(limit, str):
        return _C.GPU_MEMORY if limit == "gpu" else bytes_in(limit)
    if limit is not None and (isinstance(limit, bool) or not isinstance(limit, int)):
        raise TypeError(
            'FakeTensorMode: memory_limit must be a whole number of bytes, a size such as "20GB", '
            f'"gpu" or None, but is {limit!r}'
        )
    return limit


class Transfer(NamedTuple):
    """The copies between devices, or the waits for one, that an operator made on one line."""

    kind: Literal["host_to_device", "device_to_host", "peer", "synchronization", "collective"]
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
