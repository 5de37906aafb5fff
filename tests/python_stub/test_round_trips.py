"""Each way in which PyTorch writes or reads weights gives true bytes, or a typed error."""

import ctypes
import io
import pickle
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch import nn

from fake_tensor import (
    FakeTensorMode,
    UnknownValueError,
    UnsupportedOperatorError,
    load_on_cpu,
    materialize,
)

pytestmark = pytest.mark.filterwarnings("ignore")
WEIGHT = torch.arange(6.0).view(2, 3)


def example(model):
    return (torch.ones(1, 3, device=model.weight.device),)


def load_distributed(path):
    dcp.load(state := {"weight": torch.zeros(2, 3)}, checkpoint_id=path)
    return state


# torch 2.16 has dropped the public names of these, and libtorch still has what they call.
script, trace = torch.jit._script._script_impl, torch.jit._trace.trace_module
load_script = torch.jit._serialization.load


def save_lite(model, path):
    script(model)._save_for_lite_interpreter(str(path), _use_flatbuffer=True)


def load_lite(path):
    module = torch.jit.jit_module_from_flatbuffer(path)
    return {"weight": module.weight.clone()}  # its memory goes with the module


# Each writes a model to a path, and reads its state back outside any mode.
FORMATS = {
    "torch.save": (lambda m, p: torch.save(m.state_dict(), p), lambda p: torch.load(p, "cpu")),
    "legacy": (
        lambda m, p: torch.save(m.state_dict(), p, _use_new_zipfile_serialization=False),
        lambda p: torch.load(p, "cpu", weights_only=False),
    ),
    "whole module": (
        torch.save,
        lambda p: torch.load(p, "cpu", weights_only=False).state_dict(),
    ),
    "pickle": (
        lambda m, p: p.write_bytes(pickle.dumps(m.cpu().state_dict())),
        lambda p: pickle.loads(p.read_bytes()),
    ),
    "numpy": (
        lambda m, p: np.savez(p.with_suffix(".npz"), weight=m.weight.numpy(force=True)),
        lambda p: {"weight": torch.from_numpy(np.load(p.with_suffix(".npz"))["weight"])},
    ),
    "safetensors": (
        lambda m, p: safetensors.torch.save_model(m, str(p)),
        safetensors.torch.load_file,
    ),
    "export": (
        lambda m, p: torch.export.save(torch.export.export(m, example(m)), p),
        lambda p: load_on_cpu(p).state_dict,
    ),
    "script": (
        lambda m, p: script(m).save(str(p)),
        lambda p: load_script(p, "cpu").state_dict(),
    ),
    "trace": (
        lambda m, p: trace(m, {"forward": example(m)}, check_trace=False).save(str(p)),
        lambda p: load_script(p, "cpu").state_dict(),
    ),
    "flatbuffer": (save_lite, load_lite),
    "distributed": (lambda m, p: dcp.save(m.state_dict(), checkpoint_id=p), load_distributed),
}


def known_model(device):
    model = nn.Linear(3, 2, bias=False, device=device)
    model.load_state_dict({"weight": WEIGHT})
    return model


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_known_weights_come_back_and_unknown_ones_leave_the_old_file(name, device, tmp_path):
    save, load = FORMATS[name]
    if name == "flatbuffer" and torch.__version__ < "2.16":
        with FakeTensorMode(), pytest.raises(UnsupportedOperatorError, match="needs torch"):
            save(known_model(device), tmp_path / "model.pt2")
        assert not files_in(tmp_path)
        return
    with FakeTensorMode():
        save(known_model(device), tmp_path / "model.pt2")
    assert torch.equal(load(tmp_path / "model.pt2")["weight"], WEIGHT)

    before = files_in(tmp_path)
    with FakeTensorMode(), pytest.raises((UnknownValueError, dcp.CheckpointException)) as raised:
        save(nn.Linear(3, 2, bias=False, device="cuda").to(device), tmp_path / "model.pt2")
    assert "aten::uniform_" in str(raised.value)
    assert files_in(tmp_path) == before


def test_a_script_module_loads_onto_cuda():
    torch.jit._serialization.save(script(known_model("cpu")), file := io.BytesIO())
    with FakeTensorMode():
        weight = load_script(io.BytesIO(file.getvalue()), "cuda:1").weight
    assert weight.device == torch.device("cuda:1") and torch.equal(materialize(weight), WEIGHT)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_trace_has_its_convolutions(device):
    def operators(device):
        layers = nn.Sequential(nn.Conv1d(1, 2, 2), nn.ConvTranspose1d(2, 1, 2)).to(device)
        graph, _ = torch.jit._get_trace_graph(layers, torch.ones(1, 1, 4, device=device))
        return [node.kind() for node in graph.nodes()]

    expected = operators("cpu")
    with FakeTensorMode():
        assert operators(device) == expected


def test_a_package_has_the_weights():
    with FakeTensorMode(), torch.package.PackageExporter(file := io.BytesIO()) as exporter:
        exporter.extern("**")
        exporter.save_pickle("model", "state", known_model("cuda").state_dict())
    importer = torch.package.PackageImporter(io.BytesIO(file.getvalue()))
    assert torch.equal(importer.load_pickle("model", "state", "cpu")["weight"], WEIGHT)


def test_save_pretrained_leaves_the_old_folder(tmp_path):
    transformers = pytest.importorskip("transformers")

    def model(width):
        config = transformers.GPT2Config(n_embd=width, n_head=1, n_layer=1, vocab_size=8)
        return transformers.GPT2Model(config)

    model(4).save_pretrained(tmp_path, max_shard_size="1KB")
    before = files_in(tmp_path)
    with FakeTensorMode(), torch.device("cuda"), pytest.raises(UnknownValueError):
        model(8).save_pretrained(tmp_path)
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("as_stream", [False, True])
def test_load_on_cpu_checks_the_checksums(tmp_path, as_stream):
    with FakeTensorMode():
        FORMATS["export"][0](known_model("cuda"), path := tmp_path / "model.pt2")
    assert zipfile.ZipFile(path).testzip() is None
    path.write_bytes(path.read_bytes().replace(WEIGHT.numpy().tobytes(), bytes(24)))
    with pytest.raises(RuntimeError, match="damaged.*weight_0"):
        load_on_cpu(io.BytesIO(path.read_bytes()) if as_stream else path)


def through_cast(x):
    array = ctypes.POINTER(ctypes.c_char * x.nbytes)
    return bytes(ctypes.cast(x.untyped_storage().data_ptr(), array).contents)


READERS = [
    through_cast,
    lambda x: ctypes.string_at(x[1].data_ptr() - 12, x.nbytes),
    lambda x: np.from_dlpack(x.cpu()).tobytes(),
    lambda x: np.asarray(x.cpu()).tobytes(),
    lambda x: x.cpu().clone().apply_(float).numpy().tobytes(),
]


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_readers_of_memory(read, device):
    with FakeTensorMode():
        assert read(WEIGHT.to(device) * 1) == WEIGHT.numpy().tobytes()
        with pytest.raises(UnknownValueError):
            read(torch.randn(2, 3, device="cuda").to(device))


@pytest.mark.parametrize("kind", ["png", "jpeg"])
def test_image_encoders(kind, tmp_path):
    images = pytest.importorskip("torchvision").io
    write = getattr(images, f"write_{kind}")
    write(torch.arange(192, dtype=torch.uint8).view(3, 8, 8), str(tmp_path / "real"))
    with FakeTensorMode():
        write(torch.arange(192, dtype=torch.uint8).view(3, 8, 8), str(tmp_path / "fake"))
    assert (tmp_path / "fake").read_bytes() == (tmp_path / "real").read_bytes()


def test_inductors_alignment_guard():
    guard = getattr(torch._C._dynamo.guards, "copy_if_misaligned", None)
    if guard is None:
        pytest.skip("this torch has none")
    with FakeTensorMode():
        x = torch.ones(8, device="cuda")
        assert guard(x) is x and guard(x[1:]).storage_offset() == 0


def test_code_that_only_looks_at_addresses_needs_no_values():
    with FakeTensorMode(), torch.profiler.profile(record_shapes=True, profile_memory=True):
        x, y = torch.randn(2, 4, device="cuda")
        assert torch._C._is_alias_of(x, y) and not torch._C._is_alias_of(x + y, y)
        assert not (x + 1).cpu().is_shared() and x.untyped_storage().filename is None
