"""Factories and random operators, where OpInfo's samples do not reach."""

import torch

from tests.meta_kernels.examples import T, agrees, aten, cuda_gives, cuda_rejects, rejects, run

HALF, LONG = torch.float16, torch.int64
KEYS = T(3, 2, dtype=torch.uint64, order="reversed", fill=1)

test_ranges = run(
    agrees(torch.arange, 2**60, 2**60 + 7, 2),
    agrees(torch.arange, 7, -2, -3),
    agrees(torch.arange, 0.5, 4, 1.5, dtype=LONG),
    rejects("step must be nonzero", torch.arange, 0, 1, 0),
    rejects("inconsistent with step sign", torch.arange, 1, 0),
    rejects("unsupported range", torch.arange, float("inf")),
    agrees(torch.linspace, T(), T(), 5),
    agrees(torch.kaiser_window, 5),
)

test_triangle_indices = run(
    *(
        agrees(indices, rows, columns, offset)
        for indices in (torch.tril_indices, torch.triu_indices)
        for rows, columns in [(0, 3), (2, 5), (5, 2)]
        for offset in (-9, -1, 0, 3, 9)
    ),
    rejects("non-negative", torch.tril_indices, -1, 2),
)

test_constants = run(
    agrees(torch.scalar_tensor, 2),
    agrees(torch.full, (2, 3), True),
    rejects("without overflow", torch.full, (2, 3), 1e9, dtype=HALF),
    rejects("negative", torch.zeros, 2, -1),
)

test_draws = run(
    agrees(torch.randperm, 5),
    rejects("2049", torch.randperm, 3000, dtype=HALF),
    rejects("less than 'to'", torch.randint, 3, 3, (2,)),
    rejects("out of bounds", torch.randint, 300, (2,), dtype=torch.uint8),
    rejects("not implemented for 'Long'", torch.randn, 3, dtype=LONG),
    agrees(torch.normal, T(3, 1), T(4)),
    rejects("without replacement", torch.multinomial, T(3), 4),
    rejects("not implemented for 'Half'", aten._standard_gamma, T(3, dtype=HALF)),
    cuda_gives(T(3, dtype=HALF), aten._standard_gamma, T(3, dtype=HALF)),
    cuda_rejects("not implemented for 'Long'", aten.poisson, T(3, dtype=LONG)),
)

if hasattr(aten, "_philox_key_split"):
    test_philox = run(
        agrees(aten._philox_key_split, KEYS, 4),
        agrees(aten._philox_key_fold_in, KEYS, 4),
        agrees(aten._philox_uniform_, T(3, 5), T(2, dtype=torch.uint64, fill=1)),
        rejects("key must", aten._philox_key_split, T(3, 2), 4),
        rejects("key must", aten._philox_normal_, T(3, 5), T(2)),
    )
