"""Makes `torch.cuda` answer for the virtual machine inside a mode."""

from collections.abc import Callable
from typing import Any

import torch

from . import _C
from ._patching import around


@around(torch.cuda, "is_available")
def _is_available(original: Callable[[], bool]) -> bool:
    return _C.is_faking() or original()


@around(torch.cuda, "device_count")
def _device_count(original: Callable[[], int]) -> int:
    mode = _C.current_mode()
    return original() if mode is None else mode.devices


@around(torch.cuda, "is_bf16_supported")
def _is_bf16_supported(
    original: Callable[..., bool], *args: Any, **kwargs: Any
) -> bool:
    return _C.is_faking() or original(*args, **kwargs)
