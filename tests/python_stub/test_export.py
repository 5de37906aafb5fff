"""torch.export of fake CUDA models, and the archives that it writes."""

import copy
import io
import json
import subprocess
import sys
import zipfile

import pytest
import torch
from torch import nn

import fake_tensor
from fake_tensor import FakeTensorMode, UnknownValueError, is_fake, load_on_cpu, restore

CUDA = torch.device("cuda:0")
BATCH = ({0: torch.export.Dim("batch", min=2, max=64)},)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8)
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)
        self.second.weight = self.first.weight
        self.register_buffer("shift", torch.randn(8), persistent=False)

    def forward(self, x):
        x = self.first(self.norm(self.conv(x)).mean((2, 3))) + self.shift
        return self.second(x) * torch.tensor(2.0, device=x.device) + torch.arange(
            8, device=x.device
        )


def export_on_cuda(model, example, **options):
    with FakeTensorMode():
        return torch.export.export(model.to("cuda"), (example.to("cuda"),), **options)


@pytest.mark.parametrize("options", [{}, {"dynamic_shapes": BATCH}, {"strict": True}])
@pytest.mark.parametrize("gradients", [False, True])
def test_parameters_and_every_value_report_cuda(options, gradients):
    with torch.set_grad_enabled(gradients):
        program = export_on_cuda(Model().eval(), torch.randn(4, 3, 5, 5), **options)
    values = [node.meta.get("val") for node in program.graph.nodes if node.op == "call_function"]
    tensors = [
        *program.state_dict.values(),
        *(v for v in values if isinstance(v, torch.Tensor) and v.dim()),
    ]
    assert {tensor.device for tensor in tensors} == {CUDA}


@pytest.mark.parametrize("when", ["inside", "after", "after restore"])
def test_the_archive_says_cuda_and_computes_what_the_original_did(tmp_path, when):
    model, path, x = Model().eval(), tmp_path / "model.pt2", torch.randn(7, 3, 5, 5)
    expected = copy.deepcopy(model).half()(x.half())
    with FakeTensorMode():
        model.to("cuda", torch.half, memory_format=torch.channels_last)
        program = torch.export.export(model, (x[:4].cuda().half(),), dynamic_shapes=BATCH)
        if when == "inside":
            torch.export.save(program, path)
    if when == "after restore":
        restore(model)
    if when != "inside":
        torch.export.save(program, path)

    with zipfile.ZipFile(path) as archive:
        weights = json.loads(archive.read("model/data/weights/model_weights_config.json"))["config"]
    assert all(
        one["tensor_meta"]["device"] == {"type": "cuda", "index": 0} for one in weights.values()
    )
    assert weights["first.weight"]["path_name"] == weights["second.weight"]["path_name"]
    on_cpu = load_on_cpu(path)
    torch.testing.assert_close(on_cpu.module()(x.half()), expected, rtol=1e-2, atol=1e-2)
    assert torch.equal(on_cpu.example_inputs[0][0], x[:4].half())
    loaded = torch.export.load(path)
    assert all(is_fake(weight) and weight.device == CUDA for weight in loaded.state_dict.values())
    with FakeTensorMode():
        assert torch.export.load(path).module()(x.cuda().half()).shape == (7, 8)


@pytest.mark.parametrize("back", [restore, nn.Module.cpu])
@pytest.mark.parametrize("inside", [False, True])
def test_the_archive_has_the_exported_weights_after_the_module_went_back(back, inside):
    model, trained, x = Model().eval(), Model().eval(), torch.randn(4, 3, 5, 5)
    trained.shift = model.shift
    with FakeTensorMode():
        model.cuda().load_state_dict(trained.state_dict())
        program = torch.export.export(model, (x.cuda(),))
        if inside:
            back(model)
    if not inside:
        back(model)
    torch.export.save(program, stream := io.BytesIO())
    assert {weight.device for weight in torch.export.load(stream).state_dict.values()} == {CUDA}
    stream.seek(0)
    torch.testing.assert_close(load_on_cpu(stream).module()(x), trained(x))


def test_a_module_that_makes_constants_exports_after_the_mode():
    model, x = Model().eval(), torch.randn(4, 3, 5, 5)
    expected = model(x)
    with FakeTensorMode():
        model.cuda()
        example = x.cuda()
    torch.export.save(torch.export.export(model, (example,)), stream := io.BytesIO())
    torch.testing.assert_close(load_on_cpu(stream).module()(x), expected)


def test_stock_pytorch_runs_the_archive_once_its_devices_say_cpu(tmp_path):
    model, x = nn.Sequential(nn.Linear(3, 4), nn.GELU()), torch.randn(2, 3)
    torch.save((x, model(x).detach()), tmp_path / "expected.pt")
    with FakeTensorMode():
        program = torch.export.export(model.cuda(), (torch.randn(2, 3, device="cuda"),))
        torch.export.save(program, stream := io.BytesIO())
    with zipfile.ZipFile(stream) as source, zipfile.ZipFile(tmp_path / "cpu.pt2", "w") as target:
        for name in source.namelist():
            cuda, cpu = b'{"type": "cuda", "index": 0}', b'{"type": "cpu", "index": null}'
            target.writestr(name, source.read(name).replace(cuda, cpu))
    check = (
        "import torch; x, y = torch.load('expected.pt');"
        "assert torch.equal(torch.export.load('cpu.pt2').module()(x), y)"
    )
    subprocess.run([sys.executable, "-c", check], cwd=tmp_path, check=True)


def test_a_cpu_archive_still_loads_for_real_after_a_mode():
    with FakeTensorMode():
        pass
    torch.export.save(
        torch.export.export(nn.Linear(2, 2), (torch.ones(1, 2),)), stream := io.BytesIO()
    )
    assert not is_fake(torch.export.load(stream).module()(torch.ones(1, 2)))


def test_unknown_weights_are_named_and_the_old_file_stays(tmp_path):
    path = tmp_path / "model.pt2"
    path.write_bytes(b"precious")
    with FakeTensorMode():
        model = nn.Sequential(nn.LayerNorm(2), nn.Linear(2, 2, device="cuda")).cuda()
        program = torch.export.export(model, (torch.ones(1, 2, device="cuda"),))
    with pytest.raises(
        UnknownValueError, match=r"unknown:\n  1\.weight: .*\n  1\.bias: .*\nMake it on the CPU"
    ):
        torch.export.save(program, path)
    assert path.read_bytes() == b"precious" and list(tmp_path.iterdir()) == [path]


def test_placeholders_load_only_in_a_mode(tmp_path):
    path = tmp_path / "model.pt2"
    with FakeTensorMode(save_unknown=True):
        model = nn.Linear(2, 3, device="cuda")
        torch.export.save(torch.export.export(model, (torch.ones(1, 2, device="cuda"),)), path)
    with FakeTensorMode():
        weight = torch.export.load(path).state_dict["weight"]
        assert (weight.shape, weight.device) == ((3, 2), CUDA)
        with pytest.raises(UnknownValueError, match="placeholder"):
            weight.tolist()
    with pytest.raises(UnknownValueError, match="save_unknown"):
        load_on_cpu(path)
    check = "import sys, torch; torch.export.load(sys.argv[1])"
    stock = subprocess.run([sys.executable, "-c", check, path], capture_output=True, text=True)
    assert stock.returncode != 0 and "weight_0" in stock.stderr


def test_load_on_cpu_counts_integers_as_only_cuda_can():
    class Counts(nn.Module):
        def forward(self, x):
            return torch.histc(x, 3, 0, 2)

    x = torch.tensor([2, 0, 2, 2], dtype=torch.int)
    torch.export.save(export_on_cuda(Counts(), x), stream := io.BytesIO())
    torch.testing.assert_close(load_on_cpu(stream).module()(x), x.bincount().int())


def test_load_on_cpu_names_an_operator_that_only_cuda_has():
    class Attention(nn.Module):
        def forward(self, x):
            return torch.ops.aten._flash_attention_forward(
                x, x, x, None, None, 2, 2, 0, False, False
            )[0]

    program = export_on_cuda(Attention(), torch.ones(1, 2, 8, 16, dtype=torch.half))
    torch.export.save(program, stream := io.BytesIO())
    with pytest.raises(fake_tensor.UnsupportedOperatorError, match="_flash_attention_forward"):
        load_on_cpu(stream)
