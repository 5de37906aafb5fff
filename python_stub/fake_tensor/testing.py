"""Assertions about where tensors are, and about what moves between devices.

def test_forward_stays_on_the_gpu(fake_cuda):
    model = Model().cuda()
    assert_on_device(model, "cuda:0")
    batch = torch.randn(8, 16, device="cuda")
    with assert_no_transfers():
        model(batch)
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn

from . import _C
from ._core.subclasses import inner_tensors
from ._machine import Transfer, bytes_in, gpu_index
from ._profile import watch_optimizers

__all__ = ["assert_no_transfers", "assert_on_device", "assert_peak_memory_below"]

_MAX_FAULTS_SHOWN = 10
_UNREGISTERED = " (Module.to leaves a plain attribute behind: use register_buffer)"
_BOOKKEEPING = ("_parameters", "_buffers", "_modules")


def _tensors_in(
    thing: object, name: str, hint: str, seen: set[int]
) -> Iterator[tuple[str, Tensor, str]]:
    """Each tensor once, with the way to it and what to say if it is misplaced."""
    if id(thing) in seen:
        return
    seen.add(id(thing))
    prefix = f"{name}." if name else ""
    if isinstance(thing, Tensor):
        for plain in inner_tensors(thing):
            if plain.numel() or plain.device == thing.device:
                yield name or "the tensor", plain, hint
    elif isinstance(thing, nn.Module):
        for key, part in (thing._parameters | thing._buffers | thing._modules).items():
            yield from _tensors_in(part, prefix + key, hint, seen)
        for key, part in vars(thing).items():
            if key not in _BOOKKEEPING:
                yield from _tensors_in(part, prefix + key, _UNREGISTERED, seen)
    elif isinstance(thing, Mapping | list | tuple):
        for index, part in thing.items() if isinstance(thing, Mapping) else enumerate(thing):
            yield from _tensors_in(part, f"{name}[{index!r}]", hint, seen)
    elif dataclasses.is_dataclass(thing):
        for field in dataclasses.fields(thing):
            part = getattr(thing, field.name, None)
            yield from _tensors_in(part, prefix + field.name, hint, seen)


def _failure(heading: str, faults: list[str]) -> AssertionError:
    if len(faults) > _MAX_FAULTS_SHOWN:
        faults[_MAX_FAULTS_SHOWN:] = [f"and {len(faults) - _MAX_FAULTS_SHOWN} more"]
    return AssertionError("\n  ".join([heading, *faults]))


def assert_on_device(subject: object, device: torch.device | str | int) -> None:
    """Fails unless `subject` has tensors, and all of them are on `device`.

    Args:
        subject: A tensor, a module, or lists, tuples, dicts and dataclasses of them. A module's
            tensors are its parameters, its buffers and those among its plain attributes.
        device: With no index, any device of that type will do.
    """
    __tracebackhide__ = True
    wanted = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    tensors = list(_tensors_in(subject, "", "", set()))
    if not tensors:
        raise AssertionError(
            f"this {type(subject).__name__} has no tensor that could be on {wanted}"
        )
    faults = [
        f"{name} is on {tensor.device}{hint}"
        for name, tensor, hint in tensors
        if tensor.device.type != wanted.type or wanted.index not in (None, tensor.device.index)
    ]
    if faults:
        raise _failure(f"expected every tensor on {wanted}, but", faults)


@contextlib.contextmanager
def assert_no_transfers() -> Iterator[None]:
    """Fails if the block copies between devices or makes the host wait for one."""
    __tracebackhide__ = True
    if not _C.is_faking():
        raise RuntimeError("assert_no_transfers: transfers are recorded only in a FakeTensorMode")
    machine = _C.current_mode()
    before = machine.transfers()
    yield
    if added := [Transfer(*row) for row in machine.transfers(since=before)]:
        raise _failure("expected no transfers, but", [str(transfer) for transfer in added])


@contextlib.contextmanager
def assert_peak_memory_below(
    limit: int | str, device: torch.device | str | int | None = None
) -> Iterator[None]:
    """Fails, and says what held the memory, if a GPU has this much allocated during the block.

    Args:
        limit: Bytes, or a size such as "20GB". What was allocated before the block counts too.
        device: The GPU to look at. By default it is each.
    """
    __tracebackhide__ = True
    if not _C.is_faking():
        raise RuntimeError("assert_peak_memory_below: memory is counted only in a FakeTensorMode")
    most = bytes_in(limit) if isinstance(limit, str) else int(limit)
    index = None if device is None else gpu_index(device, "assert_peak_memory_below")
    machine = _C.current_mode()
    machine.memory(index or 0)  # refuses a device that it does not have
    watch_optimizers()
    window = machine.profiler.open_window()
    try:
        yield
    finally:
        allocated, *_, breakdown = machine.profiler.close_window(window, index)
    if allocated >= most:
        raise AssertionError(
            f"expected a peak below {_C.format_bytes(most)}, but it is {breakdown}"
        )
