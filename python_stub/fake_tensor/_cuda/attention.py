"""The Python side of attention: questions about its backends, and the encoder's packed batches."""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from .. import _C
from .._patching.functions import Function, answer


def _can_use(name: str, is_enabled: str, call: Any, _debug: bool = False) -> bool:
    from torch.nn.attention import SDPBackend, sdpa_kernel

    backend = getattr(SDPBackend, f"{name}_ATTENTION")
    if not (getattr(torch._C, is_enabled)() and call.query.is_cuda):
        return False
    operands = (call.query, call.key, call.value, call.attn_mask, call.dropout, call.is_causal)
    with sdpa_kernel([backend, SDPBackend.MATH], set_priority=True):
        return torch._fused_sdp_choice(*operands, enable_gqa=call.enable_gqa) == backend.value


def can_use(backend: str, setting: str) -> Function:
    return answer(functools.partial(_can_use, backend, f"_get_{setting}_sdp_enabled"))


def _would_pack(encoder: nn.TransformerEncoder, src: Tensor, padding: Tensor) -> bool:
    """Whether PyTorch would turn this batch into a nested tensor, were the padding at the ends."""
    first = encoder.layers[0]
    tensors = (src, *first.parameters())
    return (
        torch.backends.mha.get_fastpath_enabled()
        and getattr(encoder, "use_nested_tensor", False)
        and not first.training
        and src.dim() == 3
        and (padding.dtype == torch.bool or padding.is_floating_point())
        and not torch.is_autocast_enabled()
        and not torch.overrides.has_torch_function(tensors)
        and not (torch.is_grad_enabled() and any(one.requires_grad for one in tensors))
    )


def _encode_as_if_packed(encoder: nn.TransformerEncoder, src: Tensor, padding: Tensor) -> Tensor:
    """Packing keeps as many positions of a sequence as are not padded, and unpacking adds zeros."""
    lengths = padding.logical_not().sum(1, keepdim=True)
    cut = torch.ones_like(padding, dtype=torch.long).cumsum(1) > lengths
    if getattr(encoder, "mask_check", True):
        # A batch with a gap in a sequence is not packed. The mask decides, so no value is read.
        cut = cut & (cut == padding.bool()).all()
    else:
        padding = cut
    for layer in encoder.layers:
        src = layer(src, src_mask=None, is_causal=False, src_key_padding_mask=padding)
    src = src.masked_fill(cut.unsqueeze(2), 0)
    return src if encoder.norm is None else encoder.norm(src)


def encode(
    original: Function,
    self: nn.TransformerEncoder,
    src: Tensor,
    mask: Tensor | None = None,
    src_key_padding_mask: Tensor | None = None,
    is_causal: bool | None = None,
) -> Tensor:
    """Nested tensors are not emulated, so dense ones give the same result."""
    padding = src_key_padding_mask
    if padding is not None and mask is None and not is_causal and not torch.compiler.is_compiling():
        if (_C.fakes_cpu() or _C.is_fake(src)) and _would_pack(self, src, padding):
            return _encode_as_if_packed(self, src, padding)
    return original(self, src, mask, padding, is_causal)
