"""Models that torchao has quantized reach an archive, which is then checked on the CPU."""

import copy

import pytest
import torch
from torch import nn
from torchao import quantization as ao
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.testing.pt2e._xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)

from fake_tensor import FakeTensorMode, load_on_cpu

pytestmark = pytest.mark.filterwarnings("ignore")

INT4 = ao.Int4WeightOnlyConfig(group_size=32, int4_packing_format="tile_packed_to_4d")
CONFIGS = {
    "int8 weights": ao.Int8WeightOnlyConfig(),
    "int8": ao.Int8DynamicActivationInt8WeightConfig(),
    "float8 weights": ao.Float8WeightOnlyConfig(),
    "float8": ao.Float8DynamicActivationFloat8WeightConfig(),
    "float8 by row": ao.Float8DynamicActivationFloat8WeightConfig(granularity=ao.PerRow()),
    "int4 weights": INT4,
}


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 64)).eval()


def relative_error(actual, expected):
    return (actual - expected).float().norm() / expected.float().norm()


@pytest.mark.parametrize("moved_first", [False, True])
@pytest.mark.parametrize("name", CONFIGS)
@torch.no_grad()
def test_torchao(tmp_path, name, moved_first):
    if CONFIGS[name] is INT4 and not moved_first:
        pytest.skip("torchao packs these weights only on a GPU")
    model, x = network().bfloat16(), torch.randn(32, 1024).bfloat16()
    expected = model(x)
    # For float8 activations, torchao asks for a GPU even where the model is on the CPU.
    for_real = not moved_first and name not in ("float8", "float8 by row")
    if for_real:
        ao.quantize_(model, CONFIGS[name])
    with FakeTensorMode(gpu="H100"):
        if not for_real:
            ao.quantize_(model.cuda() if moved_first else model, CONFIGS[name])
        model.cuda()
        torch.export.save(torch.export.export(model, (x.cuda(),)), tmp_path / "model.pt2")
    error = relative_error(load_on_cpu(tmp_path / "model.pt2").module()(x), expected)
    assert 0.004 < error < (0.15 if CONFIGS[name] is INT4 else 0.08)


@pytest.mark.parametrize("moved_first", [False, True])
@torch.no_grad()
def test_pt2e(tmp_path, moved_first):
    def quantized(model, x):
        quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config())
        observed = prepare_pt2e(torch.export.export(model, (x,)).module(), quantizer)
        observed(x)
        return convert_pt2e(observed)

    model, x = network(), torch.randn(32, 1024)
    real = quantized(copy.deepcopy(model), x)
    expected = real(x)
    with FakeTensorMode(gpu="H100"):
        on_gpu = quantized(model.cuda(), x.cuda()) if moved_first else real.cuda()
        torch.export.save(torch.export.export(on_gpu, (x.cuda(),)), tmp_path / "model.pt2")
    program = load_on_cpu(tmp_path / "model.pt2")
    assert "dequantize_per_tensor" in str(program.graph)
    assert relative_error(program.module()(x), expected) < 0.02
