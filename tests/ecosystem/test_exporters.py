"""Exporters from other packages get true weights. `make ecosystem` runs these."""

import io

import onnxruntime
import pytest
import torch
from executorch.exir import to_edge
from torch import nn

from fake_tensor import FakeTensorMode, UnknownValueError

pytestmark = pytest.mark.filterwarnings("ignore")


def network():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 2)
    return nn.Sequential(*layers).eval()


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_older_onnx_exporter(device):
    model, x, file = network(), torch.randn(2, 3, 8, 8), io.BytesIO()
    expected = model(x).detach()
    with FakeTensorMode(), torch.no_grad():
        torch.onnx.export(model.to(device), (x.to(device),), file, dynamo=False, input_names=["x"])
    [output] = onnxruntime.InferenceSession(file.getvalue()).run(None, {"x": x.numpy()})
    torch.testing.assert_close(torch.from_numpy(output), expected)


def test_the_older_onnx_exporter_refuses_unknown_weights():
    with FakeTensorMode(), torch.device("cuda"), pytest.raises(UnknownValueError):
        torch.onnx.export(network(), (torch.ones(2, 3, 8, 8),), io.BytesIO(), dynamo=False)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_executorch_embeds_the_weights(device):
    model = nn.Linear(4, 4)
    weight = (model.weight.detach() * 2).numpy().tobytes()
    with FakeTensorMode():
        model.weight = nn.Parameter(model.weight.to(device) * 2)
        program = torch.export.export(model.to(device), (torch.ones(2, 4, device=device),))
        assert weight in to_edge(program).to_executorch().buffer
