from functools import partial

import torch

from tests.meta_kernels.examples import T, agrees, aten, cuda_gives, cuda_rejects, rejects, run

Half = partial(T, dtype=torch.float16)
SequenceMajor = partial(Half, order=[0, 2, 1, 3])
q, kv = Half(2, 4, 10, 16), Half(2, 2, 20, 16)
projected = SequenceMajor(2, 4, 10, 16)
seed, host_seed = T(dtype=torch.int64), T(dtype=torch.int64, cpu=True)
flash_state = T(2, dtype=torch.uint64), T(dtype=torch.uint64)
flash = aten._scaled_dot_product_flash_attention
efficient = aten._scaled_dot_product_efficient_attention
cudnn = aten._scaled_dot_product_cudnn_attention


def efficient_gradients(query, key, bias):
    out, *saved = efficient(query, key, key, bias, True)
    backward = aten._scaled_dot_product_efficient_attention_backward
    return backward(out, query, key, key, bias, out, *saved, 0.0, [True] * 4)


def packed_flash(tokens, starts):
    return aten._flash_attention_forward(*[tokens] * 3, starts, starts, 9, 9, 0.0, True, False)


test_cuda = run(
    cuda_gives([q, T(2, 4, 10), None, None, ..., ..., *flash_state, Half(0)], flash, q, kv, kv),
    cuda_gives([projected, *[...] * 8], flash, projected, kv, kv),
    cuda_gives(
        [Half(30, 4, 16), T(4, 30), *flash_state, Half(0)],
        packed_flash,
        Half(30, 4, 16),
        T(5, dtype=torch.int32),
    ),
    cuda_gives([projected, T(2, 4, 32), seed, seed], efficient, q, kv, kv, None, True),
    cuda_gives([..., ..., host_seed, host_seed], efficient, q, kv, kv, None, True, 0.1),
    cuda_gives([projected, T(2, 4, 0), ..., ...], efficient, q, kv, kv, None, False),
    cuda_gives(
        [
            projected,
            *[SequenceMajor(2, 2, 20, 16)] * 2,
            Half(2, 4, 10, 20, strides=[1280, 320, 32, 1]),
        ],
        efficient_gradients,
        q,
        kv,
        Half(2, 4, 10, 20, strides=[960, 240, 24, 1]),
    ),
    cuda_gives(
        [SequenceMajor(2, 4, 10, 8), T(2, 4, 10, 1), None, None, ..., ..., seed, seed, None],
        cudnn,
        projected,
        kv,
        Half(2, 2, 20, 8),
        None,
        True,
    ),
    cuda_rejects("not implemented for 'Float'", flash, *[T(2, 4, 10, 16)] * 3),
    cuda_rejects("multiple of 8", flash, *[Half(2, 4, 10, 12)] * 3),
    cuda_rejects("matching sizes", flash, q, Half(2, 3, 20, 16), Half(2, 3, 20, 16)),
    cuda_rejects("invalid dtype for bias", efficient, q, kv, kv, T(2, 4, 10, 20), False),
)

x = T(2, 5, 8)
projections = 8, 2, T(24, 8), T(24), T(8, 8), T(8)
layer = *projections, False, False, 1e-5, *[T(8)] * 4, T(16, 8), T(16), T(8, 16), T(8)


def split_qkv(*args):
    """The real outputs are parts of one buffer."""
    return [part.clone() for part in aten._transform_bias_rescale_qkv(*args)]


test_fused_layers = run(
    agrees(split_qkv, T(2, 5, 24), T(24), 2),
    agrees(aten._native_multi_head_attention, x, x, x, *projections),
    agrees(aten._native_multi_head_attention, x, x, x, *projections, None, True, False),
    agrees(aten._native_multi_head_attention, x, x, x, *projections, None, False),
    agrees(aten._transformer_encoder_layer_fwd, T(2, 5, 8, order="reversed"), *layer),
    agrees(aten._transformer_encoder_layer_fwd, x, *layer, T(2, 5, dtype=torch.bool, fill=0), 1),
    rejects("divide evenly", aten._native_multi_head_attention, x, x, x, 8, 3, *projections[2:]),
)
