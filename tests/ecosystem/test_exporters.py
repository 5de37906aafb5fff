"""Exporters from other packages get true weights. `make ecosystem` runs these."""

import traceback

import onnxruntime
import pytest
import torch
from executorch.exir import to_edge
from torch import nn
from torch.utils._pytree import tree_leaves

from fake_tensor import FakeTensorMode, load_on_cpu

pytestmark = pytest.mark.filterwarnings("ignore")


def network():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 2)
    return nn.Sequential(*layers).eval()


def run_onnx(model, x):
    session = onnxruntime.InferenceSession(model)
    return [*map(torch.from_numpy, session.run(None, {session.get_inputs()[0].name: x.numpy()}))]


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(64, 2, 32, batch_first=True)

    def forward(self, x):
        return self.layer(x.flatten(2))


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("make", [network, Attention])
def test_both_onnx_exporters(tmp_path, make, device, dynamo):
    model, x = make().eval(), torch.randn(2, 3, 8, 8)
    expected = model(x).detach()
    with FakeTensorMode():
        torch.onnx.export(model.to(device), (x.to(device),), tmp_path / "m.onnx", dynamo=dynamo)
    torch.testing.assert_close(run_onnx(tmp_path / "m.onnx", x), [expected], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("dynamo", [False, True])
def test_the_onnx_exporters_refuse_unknown_weights(tmp_path, dynamo):
    with FakeTensorMode(), torch.device("cuda"), pytest.raises(Exception) as error:
        torch.onnx.export(network(), (torch.ones(2, 3, 8, 8),), tmp_path / "m.onnx", dynamo=dynamo)
    assert "UnknownValueError" in "".join(traceback.format_exception(error.value))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["tied", "sliding_window"])
@pytest.mark.parametrize("target", ["onnx", "executorch"])
@torch.no_grad()
def test_archives_from_cpp(tmp_path, archives, name, target):
    with FakeTensorMode():
        program = torch.export.load(archives / f"{name}.pt2")
        if target == "onnx":
            torch.onnx.export(program, f=tmp_path / "m.onnx")
    if target == "executorch":
        built = to_edge(load_on_cpu(archives / f"{name}.pt2")).to_executorch()
        run = built.exported_program().module()
    for inputs, expected in torch.load(archives / f"{name}.expected.pt", weights_only=False):
        actual = run_onnx(tmp_path / "m.onnx", *inputs) if target == "onnx" else run(*inputs)
        torch.testing.assert_close(tree_leaves(actual), tree_leaves(expected), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_executorch_embeds_the_weights(device):
    model = nn.Linear(4, 4)
    weight = (model.weight.detach() * 2).numpy().tobytes()
    with FakeTensorMode():
        model.weight = nn.Parameter(model.weight.to(device) * 2)
        program = torch.export.export(model.to(device), (torch.ones(2, 4, device=device),))
        assert weight in to_edge(program).to_executorch().buffer
