"""FlashAttention 3, whose module is `flash_attn_interface`. It has the memory and cost of 2."""

from typing import Any

import torch
from torch import Tensor

from ...._core.errors import UnsupportedOperatorError
from . import kernels, kv_cache

__all__ = ["flash_attn_func", "flash_attn_varlen_func", "flash_attn_with_kvcache"]

_PACKAGE = "flash_attn_interface"
_ONLY_TUNE = {"num_splits", "pack_gqa", "deterministic", "sm_margin", "scheduler_metadata"}

# PyTorch looks for these before it puts the package behind aten's operators, which we then run.
for _name in ("fwd", "bwd"):
    torch.library.define(f"flash_attn_3::{_name}", "() -> ()")


def _check_others(options: dict[str, Any]) -> None:
    given = [key for key, x in options.items() if isinstance(x, Tensor) or x]
    if unsupported := sorted(set(given) - _ONLY_TUNE):
        raise UnsupportedOperatorError(
            f"the stand-in for {_PACKAGE} lacks {', '.join(unsupported)}. Leave that out."
        )


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    max_seqlen_q: int,
    max_seqlen_k: int,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    *,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    return_attn_probs: bool = False,
    **others: Any,
) -> Any:
    _check_others(others)
    sequences = kernels.Sequences(cu_seqlens_q, cu_seqlens_k, int(max_seqlen_q), int(max_seqlen_k))
    options = (0.0, softmax_scale, causal, *window_size, softcap)
    results = kernels.forward(q, k, v, sequences, *options, seqused_k=seqused_k, package=_PACKAGE)
    return results[:2] if return_attn_probs else results[0]


def flash_attn_func(q: Tensor, k: Tensor, v: Tensor, *args: Any, **kwargs: Any) -> Any:
    sequences = kernels.padded_sequences(q, k)
    return flash_attn_varlen_func(q, k, v, *sequences, None, None, *args, **kwargs)


def flash_attn_with_kvcache(*args: Any, page_table: Tensor | None = None, **kwargs: Any) -> Any:
    kept = {key: value for key, value in kwargs.items() if key not in _ONLY_TUNE}
    kept["block_table"] = page_table
    return kv_cache.flash_attn_with_kvcache(*args, **kept)
