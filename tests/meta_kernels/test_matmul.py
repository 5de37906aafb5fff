"""Matrix products: what OpInfo does not reach, and where CUDA differs."""

from functools import partial

import torch

from tests.meta_kernels.examples import T, agrees, aten, cuda_gives, cuda_rejects, rejects, run

Half = partial(T, dtype=torch.float16)
BFloat = partial(T, dtype=torch.bfloat16)
Byte = partial(T, dtype=torch.uint8)
Char = partial(T, dtype=torch.int8)
Int = partial(T, dtype=torch.int32)
Long = partial(T, dtype=torch.int64)
Float8 = partial(T, dtype=torch.float8_e4m3fn)

test_products = run(
    agrees(aten._addmm_activation, T(4), T(2, 3), T(3, 4)),
    agrees(aten._compute_linear_combination, T(3, 4, 5), T(2, 3)),
    agrees(aten.addr, T(2, 3, order="reversed"), Long(2), T(3)),
    agrees(aten.mm, Long(2, 3), Long(3, 4)),
    rejects("same dtype", aten.mm, Half(2, 3), T(3, 4)),
    rejects("same dtype", aten.addmm, Half(4), T(2, 3), T(3, 4)),
    rejects(r"cannot be multiplied \(2x3 and 4x5\)", aten.mm, T(2, 3), T(4, 5)),
    rejects("expanded size of the tensor", aten.addmm, T(5), T(2, 3), T(3, 4)),
    rejects("first two dimensions of batch2", aten.bmm, T(2, 3, 4), T(3, 4, 5)),
    rejects("from the 'CPU' backend", aten.mm.dtype, Half(2, 3), Half(3, 4), torch.float32),
    cuda_rejects("not implemented for 'Long'", aten.mm, Long(2, 3), Long(3, 4)),
    cuda_rejects("not implemented for 'Int'", aten.dot, Int(2), Int(2)),
    cuda_gives(Long(0, 4), aten.mm, Long(0, 3), Long(3, 4)),
    cuda_gives(T(2, 4), aten.mm.dtype, Half(2, 3), Half(3, 4), torch.float32),
    cuda_gives(T(2, 4), aten.addmm.dtype, T(4), BFloat(2, 3), BFloat(3, 4), torch.float32),
    cuda_gives(T(5, 2, 4), aten.bmm.dtype, Half(5, 2, 3), Half(5, 3, 4), torch.float32),
    cuda_rejects("out_dtype must be", aten.mm.dtype, T(2, 3), T(3, 4), torch.float16),
)

test_integer_products = run(
    agrees(aten._int_mm, Char(2, 3), Char(3, 4)),
    agrees(aten._weight_int8pack_mm, BFloat(2, 32), Char(8, 32), BFloat(8)),
    agrees(aten._convert_weight_to_int4pack_for_cpu, Int(32, 64), 2),
    agrees(aten._weight_int4pack_mm_for_cpu, T(2, 64), Byte(32, 32), 32, T(2, 32, 2)),
    agrees(aten._dyn_quant_pack_4bit_weight, Byte(8, 16), T(8, 1), T(8), 32, 32, 8),
    agrees(aten._dyn_quant_matmul_4bit, T(2, 32), T(144), 32, 32, 8),
    cuda_gives(Int(32, 16), aten._int_mm, Char(32, 8), Char(8, 16, order="reversed")),
    cuda_rejects("greater than 16", aten._int_mm, Char(2, 8), Char(8, 16)),
    cuda_gives(Int(2, 4, 32, 1), aten._convert_weight_to_int4pack, Byte(16, 64), 2),
    cuda_rejects("innerKTiles", aten._convert_weight_to_int4pack, Byte(16, 64), 0),
    cuda_gives(
        BFloat(3, 16),
        aten._weight_int4pack_mm,
        BFloat(3, 128),
        Int(2, 4, 32, 1),
        32,
        BFloat(4, 16, 2),
    ),
    cuda_gives(
        Half(2, 3, 128), aten._mixed_dtypes_linear, Half(2, 3, 64), Byte(64, 128), Half(128)
    ),
)

OFFSETS = torch.tensor([2, 8], dtype=torch.int32)

test_scaled_and_grouped_products = run(
    agrees(aten._scaled_mm, Float8(4, 16), Float8(16, 32), T(), T(), out_dtype=torch.bfloat16),
    agrees(aten._grouped_mm, T(8, 4), T(2, 4, 5, order=(0, 2, 1)), OFFSETS),
    agrees(aten._grouped_mm, T(4, 8), T(8, 4), OFFSETS),
    agrees(aten._grouped_mm, T(2, 3, 4), T(4, 8), OFFSETS),
    agrees(aten._grouped_mm, BFloat(2, 3, 8), BFloat(2, 8, 16)),
    rejects("multiple of 16 bytes", aten._grouped_mm, T(2, 3, 3), T(2, 3, 4)),
    cuda_gives(BFloat(64, 16), aten._grouped_mm, BFloat(64, 8), BFloat(4, 8, 16), Int(4)),
    cuda_rejects("compute capability", aten._scaled_mm, Float8(4, 16), Float8(16, 32), T(), T()),
)
