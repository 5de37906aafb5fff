import torch

from tests.meta_kernels.examples import T, agrees, aten, cuda_gives, cuda_rejects, rejects, run

HALF, BOOL = torch.float16, torch.bool
SCORES = T(3, 2, 4, 4, order="reversed")
FULL_MASK = T(3, 2, 4, 4, dtype=BOOL, fill=0)
PADDING = T(3, 4, dtype=BOOL, fill=0)

test_half_to_float = run(
    rejects("not supported on CPU", aten._softmax, T(2, 3, dtype=HALF), 1, True),
    cuda_gives(T(2, 3), aten._softmax, T(2, 3, dtype=HALF), 1, True),
    cuda_rejects("Half type only", aten._log_softmax, T(2, 3), 1, True),
    cuda_gives(T(2, 3, dtype=HALF), aten._softmax_backward_data, T(2, 3), T(2, 3), 1, HALF),
    cuda_rejects("cannot give", aten._softmax_backward_data, T(2), T(2), 0, torch.bfloat16),
    agrees(aten._log_softmax_backward_data, SCORES, SCORES, 1, torch.float32),
)

test_masked = run(
    agrees(aten._masked_softmax, SCORES, FULL_MASK, 3, 2),
    agrees(aten._masked_softmax, SCORES, PADDING, 3, 1),
    agrees(aten._masked_softmax, SCORES, T(4, 4, dtype=BOOL, fill=0), 3, 0),
    agrees(aten._masked_softmax_backward, SCORES, SCORES, FULL_MASK, 3),
    agrees(aten._masked_softmax_backward, T(), T(), T(dtype=BOOL), 0),
    rejects("mask", aten._masked_softmax, SCORES, PADDING, 3, 0),
    rejects("boolean tensor", aten._masked_softmax, SCORES, SCORES, 3, 2),
    cuda_gives(SCORES, aten._masked_softmax, SCORES, FULL_MASK, 3, 2),
    cuda_gives(T(3, 2, 4, 4), aten._masked_softmax, SCORES, FULL_MASK, 1, 2),
    cuda_rejects("num_heads is even", aten._masked_softmax, T(3, 1, 4, 4), PADDING, 3, 1),
)
