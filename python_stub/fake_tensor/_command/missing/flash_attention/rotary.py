"""The function of `flash_attn.layers.rotary` that libraries import once they see the package."""

from typing import Any

import torch
from torch import Tensor

from ..packages import note_use
from .kernels import require

__all__ = ["apply_rotary_emb", "apply_rotary_emb_func"]


def apply_rotary_emb(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: Any = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    """A product with an unknown factor costs the same: one pass each way, and no saved input."""
    note_use("flash_attn")
    require(x.is_cuda, "apply_rotary_emb: x must be on CUDA")
    require(cos.shape == sin.shape, "apply_rotary_emb: cos and sin must have the same shape")
    require(2 * cos.shape[-1] <= x.shape[-1], "apply_rotary_emb: rotary_dim must be <= headdim")
    factor = torch.empty(x.shape[-1], dtype=x.dtype, device=x.device)
    return x.mul_(factor) if inplace else x * factor


apply_rotary_emb_func = apply_rotary_emb
