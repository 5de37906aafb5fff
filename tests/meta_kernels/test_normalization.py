from functools import partial

import torch
from torch.nn import functional as F

from tests.meta_kernels.examples import T, agrees, aten, cuda_gives, cuda_rejects, rejects, run

Half = partial(T, dtype=torch.float16)
Last = partial(T, order="channels_last")
x, c, reserve = Last(2, 3, 4, 4), T(3), T(0, dtype=torch.uint8)
half, everything = Half(2, 3, 4, 4, order="channels_last"), [True] * 3

test_batch_norm = run(
    agrees(aten._batch_norm_no_update, x, c, c, c, c, 0.1, 1e-5),
    agrees(aten._native_batch_norm_legit_no_training, x, c, c, c, c, 0.1, 1e-5),
    agrees(aten._native_batch_norm_legit_functional, x, c, c, T(3), T(3), True, 0.1, 1e-5),
    agrees(aten.batch_norm_update_stats, x, T(3), T(3), 0.1),
    rejects("should contain 3 elements not 4", F.batch_norm, x, T(4), T(4)),
    cuda_gives([half, c, c], aten.native_batch_norm, half, *[Half(3)] * 4, False, 0.1, 1e-5),
    cuda_gives([half, c, c, reserve], aten.cudnn_batch_norm, half, c, c, c, c, True, 0.1, 1e-5),
    cuda_gives([x, T(0), T(0), reserve], aten.cudnn_batch_norm, x, c, c, c, c, False, 0.1, 1e-5),
    cuda_gives([x, c, c], aten.cudnn_batch_norm_backward, x, x, *[c] * 5, 1e-5, reserve),
    cuda_gives([x, c, c], aten.native_batch_norm_backward, x, x, *[c] * 5, True, 1e-5, everything),
    cuda_gives(
        [T(2, 3, 4, 4), c, c],
        aten.native_batch_norm_backward,
        x,
        x,
        *[c] * 5,
        False,
        1e-5,
        everything,
    ),
)

test_sync_batch_norm = run(
    cuda_gives([c, c], aten.batch_norm_stats, half, 1e-5),
    cuda_gives(
        [c, c],
        aten.batch_norm_gather_stats_with_counts,
        half,
        T(8, 3),
        T(8, 3),
        c,
        c,
        0.1,
        1e-5,
        T(8),
    ),
    cuda_gives(half, aten.batch_norm_elemt, half, c, c, c, c, 1e-5),
    cuda_gives(
        [c, c, c, c], aten.batch_norm_backward_reduce, half, half, c, c, c, True, True, False
    ),
    cuda_gives(half, aten.batch_norm_backward_elemt, half, half, *[c] * 5, T(8, dtype=torch.int32)),
)

rows, scale = Half(2, 5, 8), Half(8)

test_row_norms = run(
    agrees(aten.native_layer_norm, rows, [8], T(8), T(8), 1e-5),
    rejects("Given normalized_shape", F.layer_norm, rows, [5]),
    cuda_gives(
        [rows, T(2, 5, 1), T(2, 5, 1)], aten.native_layer_norm, rows, [8], scale, scale, 1e-5
    ),
    cuda_rejects("expected scalar type Half but found Float", F.layer_norm, rows, [8], T(8)),
    cuda_gives([rows, T(2, 5, 1)], aten._fused_rms_norm, rows, [8], scale, 1e-5),
    cuda_gives(
        [rows, scale],
        aten._fused_rms_norm_backward,
        rows,
        rows,
        [8],
        T(2, 5, 1),
        scale,
        [True, True],
    ),
    cuda_gives([Half(5, 8), T(5, 1)], aten._weight_norm_interface, Half(5, 8), Half(5, 1)),
)
