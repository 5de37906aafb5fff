"""Float8 products on the GPUs that have them. The limits are read from CUDA's sources."""

import pytest
import torch

from fake_tensor import FakeTensorMode


def float8(*sizes):
    return torch.empty(sizes, dtype=torch.float8_e4m3fn, device="cuda")


def scaled_mm(scale_a, scale_b, *, gpu="H100", transposed=True, inner=256):
    with FakeTensorMode(gpu=gpu):
        b = float8(512, inner).t() if transposed else float8(inner, 512)
        scales = [torch.empty(sizes, device="cuda") for sizes in (scale_a, scale_b)]
        return torch._scaled_mm(float8(64, inner), b, *scales, out_dtype=torch.bfloat16)


@pytest.mark.parametrize("scales", [((), ()), ((64, 1), (1, 512)), ((64, 2), (2, 4))])
def test_an_h100_scales_by_tensor_row_or_block(scales):
    result = scaled_mm(*scales)
    assert (result.shape, result.dtype) == ((64, 512), torch.bfloat16)


@pytest.mark.parametrize(
    ("message", "scales", "options"),
    [
        ("Invalid scaling configuration", ((63, 1), (1, 512)), {}),
        ("Invalid scaling configuration", ((), (1, 512)), {}),
        ("row-major and column-major", ((), ()), {"transposed": False}),
        ("divisible by 16", ((), ()), {"inner": 24}),
        ("SM90", ((64, 2), (2, 4)), {"gpu": "L4"}),
    ],
)
def test_scaled_mm_has_the_limits_of_the_gpu(message, scales, options):
    with pytest.raises(RuntimeError, match=message):
        scaled_mm(*scales, **options)


def test_an_h100_scales_each_row_of_each_group():
    with FakeTensorMode(gpu="H100"), torch.device("cuda"):
        factors = float8(64, 32), float8(4, 16, 32).mT
        offsets = torch.empty(4, dtype=torch.int32)
        result = torch._scaled_grouped_mm(*factors, torch.empty(64), torch.empty(4, 16), offsets)
        assert (result.shape, result.dtype) == ((64, 16), torch.bfloat16)
        with pytest.raises(RuntimeError, match="scale_b"):
            torch._scaled_grouped_mm(*factors, torch.empty(64), torch.empty(16), offsets)
