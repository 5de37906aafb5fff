"""torch.save, torch.load and safetensors."""

import io
import pickle
import subprocess
import sys

import pytest
import safetensors.torch
import torch
from torch import nn

from fake_tensor import FakeTensorMode, UnknownValueError, is_fake, materialize


def tied_model():
    model = nn.Sequential(nn.Embedding(8, 4), nn.BatchNorm1d(4), nn.Linear(4, 8, bias=False))
    model[2].weight = model[0].weight
    return model


def assert_same(state, expected):
    real = {name: materialize(tensor) for name, tensor in state.items()}
    torch.testing.assert_close(real, dict(expected), rtol=0, atol=0)


def in_stock_pytorch(source, *arguments):
    command = [sys.executable, "-c", f"import sys, torch\n{source}", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_saved_state_dict_says_cuda_and_holds_the_real_bytes(tmp_path, zipped):
    model, path, locations = tied_model(), tmp_path / "wé ights.pt", set()
    expected = {
        name: t.half() if t.is_floating_point() else t for name, t in model.state_dict().items()
    }
    with FakeTensorMode():
        model.to("cuda:1", torch.half)
    torch.save(model.state_dict(), path, _use_new_zipfile_serialization=zipped)
    loaded = torch.load(
        path,
        map_location=lambda storage, where: locations.add(where) or storage,
        weights_only=zipped,
    )
    assert_same(loaded, expected)
    assert (
        locations == {"cuda:1"} and loaded["0.weight"].data_ptr() == loaded["2.weight"].data_ptr()
    )
    with FakeTensorMode():
        again = torch.load(path, weights_only=zipped)
    assert_same(again, expected)
    assert {str(tensor.device) for tensor in again.values()} == {"cuda:1"}
    assert [entry.name for entry in tmp_path.iterdir()] == [path.name]


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("device", [None, "cuda", lambda storage, _: storage.cuda(0)])
def test_torch_load_feeds_fake_modules(tmp_path, mmap, device):
    expected = tied_model().state_dict()
    torch.save(expected, tmp_path / "real.pt")
    with FakeTensorMode(allow_non_fake_inputs=False):
        state = torch.load(tmp_path / "real.pt", mmap=mmap, map_location=device)
        assert all(is_fake(t) and t.is_cuda == (device is not None) for t in state.values())
        assert state["0.weight"].untyped_storage() is state["2.weight"].untyped_storage()
        with torch.device("cuda"):
            model = tied_model()
        model.load_state_dict(state)
    assert_same(model.state_dict(), expected)


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_safetensors_round_trip(tmp_path, device):
    expected = {"a": torch.randn(3, 4), "b": torch.arange(5)}
    safetensors.torch.save_file(expected, tmp_path / "real.safetensors")
    with FakeTensorMode():
        state = safetensors.torch.load_file(tmp_path / "real.safetensors", device=device)
        assert all(is_fake(tensor) and str(tensor.device) == device for tensor in state.values())
        safetensors.torch.save_file(state, tmp_path / "again.safetensors")
        with pytest.raises(UnknownValueError, match="noise"):
            safetensors.torch.save_file(
                {"noise": torch.empty(2, 2)}, tmp_path / "again.safetensors"
            )
    assert_same(safetensors.torch.load_file(tmp_path / "again.safetensors"), expected)


def test_pickle_round_trip():
    with FakeTensorMode():
        twin = pickle.loads(pickle.dumps(torch.arange(6, device="cuda:1")[2:]))
        assert (twin.tolist(), twin.device.index) == ([2, 3, 4, 5], 1)


@pytest.mark.parametrize("zipped", [True, False])
def test_unknown_weights_leave_the_old_file_as_it_was(tmp_path, zipped):
    path = tmp_path / "model.pt"
    path.write_bytes(b"precious")
    with FakeTensorMode():
        state = {"known": torch.ones(2), "model": nn.Linear(2, 2, device="cuda").state_dict()}
        names = r"(?s)model\.weight: .*aten::uniform_.*model\.bias.*save_unknown"
        with pytest.raises(UnknownValueError, match=names if zipped else "aten::uniform_"):
            torch.save(state, path, _use_new_zipfile_serialization=zipped)
    assert path.read_bytes() == b"precious" and list(tmp_path.iterdir()) == [path]


def test_unknown_weights_write_nothing_to_a_stream():
    stream = io.BytesIO()
    with FakeTensorMode(), pytest.raises(UnknownValueError):
        torch.save(torch.empty(2, 2), stream)
    assert stream.getvalue() == b""


def test_placeholders_reload_as_unknown_and_only_in_a_mode(tmp_path):
    path = tmp_path / "model.pt"
    with FakeTensorMode(save_unknown=True):
        torch.save(
            {"unknown": torch.randn(2, 3, device="cuda:2").t(), "known": torch.arange(3)}, path
        )
    for mmap in (False, True):
        with FakeTensorMode():
            state = torch.load(path, mmap=mmap)
            assert state["known"].tolist() == [0, 1, 2]
            assert (state["unknown"].stride(), state["unknown"].device.index) == ((1, 3), 2)
            with pytest.raises(UnknownValueError, match="placeholder"):
                state["unknown"].tolist()
    with pytest.raises(UnknownValueError, match="inside a FakeTensorMode"):
        torch.load(path, map_location="cpu")
    stock = in_stock_pytorch("torch.load(sys.argv[1], map_location='cpu')", path)
    assert stock.returncode != 0 and "data/0" in stock.stderr
