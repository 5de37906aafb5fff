"""Floats of under 32 bits. Arrays hold their bits, and PyTorch converts them."""

from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime.interpreter import TensorHandle, _get_np_dtype

_NARROW = {
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp8e4nv": torch.float8_e4m3fn,
    "fp8e5": torch.float8_e5m2,
}
_BITS = {1: torch.uint8, 2: torch.int16}


def as_tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def is_narrow(dtype: Any) -> bool:
    return dtype.name in _NARROW


def widened(value: TensorHandle) -> TensorHandle:
    """A narrow float as float32, and any other value as it is."""
    if not is_narrow(value.dtype):
        return value
    narrow = as_tensor(value.data).view(_NARROW[value.dtype.name])
    return TensorHandle(narrow.float().numpy(), tl.float32)


def converted(numbers: np.ndarray, dtype: Any, toward_zero: bool = False) -> TensorHandle:
    """Floats round to the nearest even unless told otherwise. Those of 8 bits saturate."""
    if is_narrow(dtype):
        target, wide = _NARROW[dtype.name], as_tensor(numbers.astype(np.float32, copy=False))
        if target.itemsize == 1:
            wide = wide.clamp(torch.finfo(target).min, torch.finfo(target).max)
        data = wide.to(target).view(_BITS[target.itemsize]).numpy().view(_get_np_dtype(dtype))
    else:
        data = numbers.astype(_get_np_dtype(dtype))
    result = TensorHandle(data, dtype)
    if toward_zero:
        data.view(f"u{data.itemsize}")[abs(widened(result).data) > abs(numbers)] -= 1
    return result
