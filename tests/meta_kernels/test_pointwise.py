"""Pointwise operators, activations and dropout, where OpInfo's samples do not reach."""

import torch

from tests.meta_kernels.examples import T, agrees, aten, cuda_gives, cuda_rejects, rejects, run

HALF, LONG, BOOL = torch.float16, torch.int64, torch.bool
IMAGES = T(2, 3, 4, 5, order="channels_last")
MASK = T(2, 3, 4, 5, dtype=BOOL)
# An expanded row says nothing about the order of the dimensions. A converted copy of it does.
EXPANDED = T(3, 4, strides=(0, 1), dtype=LONG)
TRANSPOSED = T(3, 4, order="reversed")

test_layouts = run(
    agrees(aten.add, EXPANDED, TRANSPOSED),
    cuda_gives(TRANSPOSED, aten.add, EXPANDED, TRANSPOSED),
    cuda_gives(T(3, 4), aten.where, T(dtype=BOOL), EXPANDED, TRANSPOSED),
    agrees(aten.threshold_backward, T(2, 3, 4, 5), IMAGES, 0),
    agrees(aten.mul, T(3, 0, 2, order="reversed"), T(2)),
    agrees(aten.glu_jvp, TRANSPOSED, T(3, 8), T(3, 8), 1),
    agrees(aten.glu_backward_jvp, T(2, 6), T(2, 3), T(2, 6), T(2, 3), T(2, 6), 1),
    agrees(aten.rrelu_with_noise, IMAGES, T(2, 3, 4, 5), 0.1, 0.3, True),
    cuda_gives([IMAGES, T(0)], aten.log_sigmoid_forward, IMAGES),
    cuda_gives(IMAGES, aten.log_sigmoid_backward, IMAGES, T(2, 3, 4, 5), T(0)),
)

test_dropout = run(
    cuda_gives([TRANSPOSED, ...], aten.native_dropout, TRANSPOSED, 0.5, True),
    cuda_gives([T(3), T(3, dtype=torch.uint8)], aten._fused_dropout, T(3), 0.5),
    cuda_gives(IMAGES, aten.native_dropout_backward, IMAGES, MASK, 2.0),
    cuda_gives(T(3, 4), aten.native_dropout_backward, TRANSPOSED, T(3, 4, dtype=BOOL), 2.0),
    cuda_rejects("mask of dtype Byte", aten._masked_scale, IMAGES, MASK, 2.0),
    cuda_rejects("not implemented for 'Long'", aten.native_dropout, T(3, dtype=LONG), 0.5, True),
)

test_numbers_that_overflow = run(
    rejects("without overflow", aten.masked_fill, T(3, dtype=HALF), T(3, dtype=BOOL), -1e9),
    rejects("without overflow", aten.fill_, T(3, dtype=torch.int8), 300),
    agrees(aten.fill_, T(1, dtype=HALF), 1e9),
    cuda_rejects("without overflow", aten.fill_, T(1, dtype=HALF), 1e9),
    rejects("without overflow", aten.clamp, T(3, dtype=HALF), 1e9),
    cuda_gives(T(3, dtype=HALF), aten.clamp, T(3, dtype=HALF), 1e9),
    rejects("without overflow", aten.pow, T(3, dtype=torch.int8), 300),
    rejects("without overflow", aten.add, T(3, dtype=HALF), T(3, dtype=HALF), alpha=1e9),
)

test_bad_arguments = run(
    rejects("must match the size of tensor b", aten.add, T(3), T(4)),
    rejects("alpha must not be a floating point", aten.add, T(3, dtype=LONG), 1, 0.5),
    rejects("Subtraction, the `-` operator", aten.rsub, T(3, dtype=BOOL), 1),
    rejects("negative integer powers", aten.pow, T(3, dtype=LONG), -1),
    rejects("expected rounding_mode", aten.div, T(3), T(3), rounding_mode="up"),
    rejects("either none or tanh", aten.gelu, T(3), approximate="fast"),
    rejects("negative slope", aten.leaky_relu_backward, T(3), T(3), -1, True),
    rejects("Halving dimension must be even", aten.glu_backward, T(1), T(3), 0),
    rejects("only supports boolean masks", aten.masked_fill_, T(3), T(3), 0),
)

test_cpu_scalars_on_cuda = run(
    cuda_gives(T(3), aten.addcmul, T(3), T(3), T(cpu=True)),
    cuda_gives(T(3), aten.eq_, T(3), T(cpu=True)),
    cuda_rejects("same device", aten.addcmul, T(3), T(cpu=True), T(3)),
    cuda_rejects("same device", aten.clamp, T(3), T(cpu=True)),
    cuda_rejects("same device", aten.logaddexp, T(3), T(cpu=True)),
)

test_dtypes_of_one_device = run(
    agrees(aten._add_relu, TRANSPOSED, T(4)),
    cuda_rejects("not implemented", aten._add_relu, TRANSPOSED, T(4)),
    agrees(aten.igamma, T(3, dtype=HALF), T(3, dtype=HALF)),
    cuda_rejects("not implemented for 'Half'", aten.igamma, T(3, dtype=HALF), T(3, dtype=HALF)),
    rejects("not implemented for 'Bool'", aten.abs, T(3, dtype=BOOL)),
    cuda_gives(T(3, dtype=BOOL), aten.abs, T(3, dtype=BOOL)),
)
