"""FlashAttention 2's checks and kernels, as calls of the copy of those kernels that is in aten."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..packages import note_use


class Sequences(NamedTuple):
    """Where the sequences start among packed tokens, and how long the longest are."""

    starts_q: Tensor | None
    starts_k: Tensor | None
    longest_q: int
    longest_k: int


def padded_sequences(q: Tensor, k: Tensor) -> Sequences:
    return Sequences(None, None, q.shape[1], k.shape[1])


def require(condition: bool, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


def _check(q: Tensor, k: Tensor, v: Tensor, sequences: Sequences) -> None:
    starts = [x for x in (sequences.starts_q, sequences.starts_k) if x is not None]
    require(all(x.is_cuda for x in (q, k, v, *starts)), "FlashAttention's inputs must be on CUDA")
    is_recent = torch.cuda.get_device_capability(q.device)[0] >= 8
    require(is_recent, "FlashAttention only supports Ampere GPUs or newer.")
    is_half = q.dtype in (torch.float16, torch.bfloat16)
    require(is_half, "FlashAttention only support fp16 and bf16 data type")
    require(q.dtype == k.dtype == v.dtype, "query, key and value must have the same dtype")
    require(q.shape[-1] <= 256, "FlashAttention forward only supports head dimension at most 256")
    require(k.shape == v.shape, "key and value must have the same shape")
    require(all(x.dtype == torch.int32 for x in starts), "cu_seqlens must have dtype int32")


def _aligned(x: Tensor) -> Tensor:
    """The kernels take contiguous heads whose size is a multiple of 8."""
    if x.shape[-1] % 8:
        return torch.nn.functional.pad(x, (0, -x.shape[-1] % 8))
    return x if x.stride(-1) == 1 else x.contiguous()


def _window(left: int, right: int) -> dict[str, int | None]:
    return {
        "window_size_left": left if left >= 0 else None,
        "window_size_right": right if right >= 0 else None,
    }


def forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    sequences: Sequences,
    dropout_p: float,
    softmax_scale: float | None,
    causal: bool,
    window_size_left: int = -1,
    window_size_right: int = -1,
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    return_softmax: bool = False,
    block_table: Tensor | None = None,
    leftpad_k: Tensor | None = None,
    seqused_k: Tensor | None = None,
    zero_tensors: bool = False,
    package: str = "flash_attn",
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Gives the output, the log-sum-exp, the probabilities and the state of the generator."""
    note_use(package)
    _check(q, k, v, sequences)
    require(softcap <= 0 or dropout_p == 0, "Softcapping does not support dropout for now")
    options: dict[str, Any] = _window(window_size_left, window_size_right)
    if block_table is not None:
        require(k.shape[1] % 256 == 0, "Paged KV cache block size must be divisible by 256")
        options["block_table"] = block_table
    # Unknown slopes make the results unknown. aten lacks some options, and would give wrong ones.
    slopes = torch.empty(q.shape[-2], dtype=torch.float32, device=q.device)
    width = q.shape[-1]
    with torch.autocast("cuda", enabled=False):
        out, log_sum_exp, rng_state, _, probabilities = torch.ops.aten._flash_attention_forward(
            *(_aligned(q), _aligned(k), _aligned(v), *sequences),
            *(dropout_p, causal, return_softmax and dropout_p > 0),
            scale=width**-0.5 if softmax_scale is None else softmax_scale,
            alibi_slopes=slopes,
            seqused_k=seqused_k,
            **options,
        )
    return out[..., :width] if width % 8 else out, log_sum_exp, probabilities, rng_state


def backward(
    saved: tuple[Tensor, ...],
    gradients: tuple[Tensor | None, ...],
    sequences: Sequences,
    dropout_p: float,
    softmax_scale: float | None,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool,
    rng_state: Tensor | None = None,
    zero_tensors: bool = False,
) -> Tensor:
    """Fills the gradients of q, k and v. `saved` is dout, q, k, v, out and the log-sum-exp."""
    note_use("flash_attn")
    dout, q, k, v, out, log_sum_exp = saved
    _check(q, k, v, sequences)
    state = q.new_empty(2, dtype=torch.uint64) if rng_state is None else rng_state
    results = torch.ops.aten._flash_attention_backward(
        *map(_aligned, (dout, q, k, v, out)),
        *(log_sum_exp, *sequences, dropout_p, causal, state, state.new_empty(())),
        scale=q.shape[-1] ** -0.5 if softmax_scale is None else softmax_scale,
        **_window(window_size_left, window_size_right),
    )
    for gradient, result in zip(gradients, results, strict=True):
        if gradient is not None:
            gradient.copy_(result[..., : gradient.shape[-1]])
    return torch.empty_like(log_sum_exp)
