"""Gives the paged optimizers of bitsandbytes device memory in place of CUDA's managed memory."""

from typing import Any

import torch

from ... import _C
from ..._patching.functions import Function
from .. import unseen


def allocate(original: Function, *shape: int, dtype: torch.dtype, device: Any) -> torch.Tensor:
    if not _C.is_faking():
        return original(*shape, dtype=dtype, device=device)
    cause = (
        "the state of a paged optimizer was counted as allocated. A real run keeps it outside "
        "PyTorch's allocator, and moves it to the host when the GPU is full"
    )
    unseen.add("substitute", "fits", cause)
    state = torch.empty(shape, dtype=dtype, device=device)
    vars(state).update(is_paged=True, page_deviceid=state.device.index)
    return state


def fill(original: Function, tensor: torch.Tensor, value: float, **options: Any) -> None:
    if not _C.is_fake(tensor):
        return original(tensor, value, **options)
    tensor.fill_(value)
    return torch.cuda.synchronize()


def prefetch(original: Function, tensor: torch.Tensor, **options: Any) -> None:
    if not _C.is_fake(tensor):
        original(tensor, **options)
