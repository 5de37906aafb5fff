"""Makes `torch.cuda` and `torch.accelerator` answer for the virtual machine inside a mode.

Most of the answers go beneath the public functions, where PyTorch would ask the driver.
"""

from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import torch

from . import _C
from ._patching import around, in_place, when_faking


def current_mode() -> _C.Mode:
    mode = _C.current_mode()
    assert mode is not None
    return mode


# With this, PyTorch neither starts CUDA nor puts calls off until it has.
@in_place(torch.cuda.is_initialized)
def _is_initialized(original: Callable[[], bool]) -> bool:
    return _C.is_faking() or original()


@in_place(torch.cuda.is_available)
def _is_available(original: Callable[[], bool]) -> bool:
    return _C.is_faking() or original()


@in_place(torch.cuda.device_count)
def _device_count(original: Callable[[], int]) -> int:
    return current_mode().devices if _C.is_faking() else original()


def _exchange_device(index: int) -> int:
    return -1 if index < 0 else _C.exchange_device(index)


when_faking(torch._C, "_cuda_getDevice")(_C.current_device)
when_faking(torch._C, "_cuda_setDevice")(_exchange_device)
when_faking(torch.cuda, "_exchange_device")(_exchange_device)
when_faking(torch.cuda, "_maybe_exchange_device")(_exchange_device)
when_faking(torch._C, "_cuda_canDeviceAccessPeer")(lambda device, peer: device != peer)
when_faking(torch.cuda.graphs, "_cuda_isCurrentStreamCapturing")(lambda: False)

for _name in ("synchronize", "sleep", "ipc_collect"):
    when_faking(torch._C, f"_cuda_{_name}")(lambda *_: None)


class _DefaultGenerators(tuple[torch.Generator, ...]):
    """The real generators, except inside a mode."""

    def _current(self) -> tuple[torch.Generator, ...]:
        if not _C.is_faking():
            return tuple(super().__iter__())
        return tuple(map(_C.default_generator, range(current_mode().devices)))

    def __getitem__(self, index: Any) -> Any:
        return self._current()[index]

    def __iter__(self) -> Iterator[torch.Generator]:
        return iter(self._current())

    def __len__(self) -> int:
        return len(self._current())


def _cover_default_generators() -> None:
    vars(torch.cuda)["default_generators"] = _DefaultGenerators(torch.cuda.default_generators)


_cover_default_generators()

if hasattr(torch._C, "_cuda_init"):

    @around(torch._C, "_cuda_init")
    def _start_real_cuda(original: Callable[[], None]) -> None:
        original()
        _cover_default_generators()


@when_faking(torch.cuda, "_get_device_properties")
def _properties(index: int) -> SimpleNamespace:
    return SimpleNamespace(
        name="NVIDIA A100-SXM4-80GB",
        major=8,
        minor=0,
        total_memory=81154 << 20,
        multi_processor_count=108,
    )
