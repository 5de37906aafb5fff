"""Decomposed programs, whose CUDA operators `load_on_cpu` replaces."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right

import fake_tensor
from fake_tensor import FakeTensorMode, UnsupportedOperatorError, load_on_cpu

pytestmark = pytest.mark.filterwarnings("ignore")
aten = torch.ops.aten


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def through_an_archive(path, module, inputs, table=None, **options):
    with FakeTensorMode(gpu="H100"), torch.no_grad():
        program = torch.export.export(module.cuda(), tuple(x.cuda() for x in inputs), **options)
        torch.export.save(program := program.run_decompositions(table), path / "model.pt2")
    fake_tensor.restore(module)
    return str(program.graph), load_on_cpu(path / "model.pt2").module()


def halves(*sizes):
    return [torch.randn(each).half() for each in sizes]


@pytest.mark.parametrize(
    ("backend", "options"),
    [
        ("flash", {"is_causal": True, "enable_gqa": True}),
        ("efficient", {"attn_mask": True, "scale": 0.3}),
        ("cudnn", {"is_causal": True, "enable_gqa": True}),
        ("cudnn", {"attn_mask": True}),
    ],
)
def test_each_attention_backend(tmp_path, backend, options):
    def attend(query, key, mask):
        given = options | {"attn_mask": mask > -1} if "attn_mask" in options else options
        return (
            F.scaled_dot_product_attention(query, key, key * 2, **given).transpose(1, 2).flatten(2)
        )

    def inputs(batch):
        heads = 2 if "enable_gqa" in options else 4
        return halves((batch, 4, 8, 64), (batch, heads, 8, 64), (batch, 1, 8, 8))

    dynamic = {"dynamic_shapes": (({0: torch.export.Dim("batch", max=64)},) * 3,)}
    chosen = sdpa_kernel([getattr(SDPBackend, f"{backend.upper()}_ATTENTION")])
    with chosen, FakeTensorMode(gpu="H100"):
        program = torch.export.export(
            Function(attend), tuple(x.cuda() for x in inputs(2)), **dynamic
        )
        torch.export.save(program := program.run_decompositions(), tmp_path / "model.pt2")
    assert f"{backend}_attention" in str(program.graph)
    other = inputs(3)
    actual = load_on_cpu(tmp_path / "model.pt2").module()(*other)
    torch.testing.assert_close(actual, attend(*other), atol=1e-2, rtol=1e-2)


def test_flash_attention_ends_its_causal_mask_at_the_last_key(tmp_path):
    query, key = halves((1, 2, 3, 64), (1, 2, 8, 64))
    flash = Function(lambda q, k: aten._scaled_dot_product_flash_attention(q, k, k, 0.0, True)[0])
    _, loaded = through_an_archive(tmp_path, flash, [query, key])
    expected = F.scaled_dot_product_attention(query, key, key, causal_lower_right(3, 8))
    torch.testing.assert_close(loaded(query, key), expected, atol=1e-2, rtol=1e-2)


def test_a_result_that_only_cuda_gives_is_refused(tmp_path):
    sums = Function(lambda q: aten._scaled_dot_product_flash_attention(q, q, q)[1])
    with pytest.raises(UnsupportedOperatorError, match="flash_attention runs only on CUDA"):
        through_an_archive(tmp_path, sums, halves((1, 2, 8, 64)))


def warp(x):
    theta = x[:, 0, :2, :3].contiguous()
    if x.is_cuda:
        return torch.cudnn_grid_sampler(x, torch.cudnn_affine_grid_generator(theta, *x.shape))
    return F.grid_sample(x, F.affine_grid(theta, x.shape, align_corners=True), align_corners=True)


def fused(x):
    weight, geometry = x[:, :, :3, :3].repeat(2, 1, 1, 1)[:3], ([1, 1], [1, 1], [1, 1], 1)
    if x.is_cuda:
        return torch.cudnn_convolution_add_relu(x, weight, x, 2, None, *geometry)
    return (F.conv2d(x, weight, None, *geometry) + 2 * x).relu()


@pytest.mark.parametrize(
    ("make", "sizes", "operator"),
    [
        (lambda: nn.BatchNorm2d(3).eval(), (2, 3, 5, 5), "batch_norm"),
        (lambda: Function(warp), (2, 3, 5, 5), "cudnn_grid_sampler"),
        (lambda: Function(fused), (2, 3, 5, 5), "cudnn_convolution_add_relu"),
        (lambda: nn.LSTM(4, 6, 2, batch_first=True).eval(), (2, 3, 4), ""),
        (lambda: nn.GRU(4, 6, bidirectional=True).eval(), (2, 3, 4), ""),
        (lambda: nn.LSTMCell(4, 6), (2, 4), "fused_lstm_cell"),
        (lambda: nn.GRUCell(4, 6), (2, 4), "fused_gru_cell"),
    ],
)
def test_cudnns_operators(tmp_path, make, sizes, operator):
    module, x = make(), torch.randn(sizes)
    expected = module(x)
    composites = torch.export.default_decompositions()
    table = {op: composites[op] for op in composites if op._can_decompose()}
    graph, loaded = through_an_archive(tmp_path, module, [x], table)
    assert operator in graph
    torch.testing.assert_close(loaded(x), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("inner_tiles", [2, 4, 8])
def test_int4_weights_are_packed_for_the_tensor_cores(tmp_path, inner_tiles):
    weight, scales = (
        torch.randint(16, (16, 256), dtype=torch.int32),
        torch.rand(4, 16, 2).bfloat16(),
    )
    x, pairs = torch.randn(2, 256).bfloat16(), (weight[:, ::2] << 4 | weight[:, 1::2]).byte()
    on_cpu = torch._convert_weight_to_int4pack_for_cpu(weight, inner_tiles)
    expected = torch._weight_int4pack_mm_for_cpu(x, on_cpu, 64, scales)
    with FakeTensorMode():
        tiles = fake_tensor.materialize(
            torch._convert_weight_to_int4pack(pairs.cuda(), inner_tiles)
        )
    # Lane 5 of a warp has row 1, and starts at the second pair of columns.
    nibbles = [tiles[0, 0, 5, 0].item() >> shift & 15 for shift in range(0, 32, 4)]
    assert nibbles == weight[1, [2, 10, 18, 26, 3, 11, 19, 27]].tolist()
    product = Function(lambda x, tiles, scales: torch._weight_int4pack_mm(x, tiles, 64, scales))
    _, loaded = through_an_archive(tmp_path, product, [x, tiles, scales])
    torch.testing.assert_close(loaded(x, tiles, scales), expected, atol=0.5, rtol=0.02)


def test_decomposing_after_the_mode_keeps_its_attention_backend():
    attend = Function(lambda q: F.scaled_dot_product_attention(q, q, q))
    with FakeTensorMode(gpu="H100"):
        program = torch.export.export(attend, (torch.ones(1, 2, 8, 64).half().cuda(),))
        inside = str(program.run_decompositions().graph)
    assert "cudnn_attention" in inside and str(program.run_decompositions().graph) == inside
