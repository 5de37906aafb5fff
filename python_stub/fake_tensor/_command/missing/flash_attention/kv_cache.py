"""Attention over a cache of keys and values, which it also updates."""

import math
from typing import Any

import torch
from torch import Tensor

from .... import _C
from ...._core.scopes import for_real
from . import kernels
from .kernels import require


def _mean_length(lengths: int | Tensor | None, capacity: int) -> int:
    """The cost follows the tokens that the cache holds. If they are unknown, it counts as full."""
    if not isinstance(lengths, Tensor):
        return capacity if lengths is None else lengths
    known = None if torch.compiler.is_compiling() else _C.read(lengths)
    if known is None:
        return capacity
    with for_real():
        return math.ceil(sum(known.tolist()) / len(known))


def _tokens(cache: Tensor, batch: int, length: int) -> Tensor:
    """A view with that many tokens for each sequence, which stands for those that are read."""
    if batch <= cache.shape[0] and length <= cache.shape[1]:
        return cache[:batch, :length]
    if cache.is_contiguous() and batch * length <= cache.shape[0] * cache.shape[1]:
        return cache.flatten(0, 1)[: batch * length].unflatten(0, (batch, length))
    return cache[:1, :1].expand(batch, length, -1, -1)  # the sequences share pages


@torch.no_grad()
def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    batch, capacity = q.shape[0], k_cache.shape[1]
    for index in (cache_seqlens, cache_batch_idx, cache_leftpad, block_table):
        is_valid = not isinstance(index, Tensor) or (index.is_cuda and index.dtype == torch.int32)
        require(is_valid, "lengths, indices and block tables must be int32 and on CUDA")
    if block_table is not None:
        require(capacity % 256 == 0, "Paged KV cache block size must be divisible by 256")
        capacity *= block_table.shape[1]
    require((k is None) == (v is None), "If key is supplied, value must also be passed in")
    if k is not None and v is not None:
        require(cache_seqlens is not None, "If key is supplied, seqlens_k must also be passed in")
        # Where the new tokens go is left unknown, and so is all that the cache then holds.
        row = torch.empty(k.shape[:2], dtype=torch.int32, device=q.device)
        k_cache[row, row], v_cache[row, row] = k, v
    length = _mean_length(cache_seqlens, capacity) + (0 if k is None else k.shape[1])
    keys, values = (_tokens(x, batch, max(1, min(length, capacity))) for x in (k_cache, v_cache))
    options = (0.0, softmax_scale, causal, *window_size, softcap)
    results = kernels.forward(q, keys, values, kernels.padded_sequences(q, keys), *options)
    return results[:2] if return_softmax_lse else results[0]
