"""Packages that are built in a mode, and then run by stock PyTorch on the null driver."""

import json
import re
import subprocess
import sys
import zipfile

import pytest
import torch
from torch import nn

from fake_tensor import FakeTensorMode, UnknownValueError
from tests.cuda.null_driver.build import ROOT, can_be_built
from tests.cuda.sides import environment_of

pytestmark = [
    pytest.mark.skipif(not can_be_built(), reason="it needs PyPI's torch for CUDA"),
    pytest.mark.filterwarnings("ignore"),
]

SERVER = """
import json, sys, torch
model = torch._inductor.aoti_load_package(sys.argv[1])
outputs = [model(torch.zeros(sizes, device="cuda")) for sizes in json.loads(sys.argv[2])]
assert "fake_tensor" not in sys.modules
print([[list(each.shape) for each in torch.utils._pytree.tree_leaves(one)] for one in outputs])
"""


def served(package, *sizes):
    command = [sys.executable, "-c", SERVER, package, json.dumps(sizes)]
    return json.loads(subprocess.check_output(command, env=environment_of("null", "H100")))


def test_a_package_has_the_weights_and_runs_at_two_batch_sizes(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.utils.cpp_extension.CUDA_HOME", None)
    model = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.LayerNorm(64), nn.Linear(64, 4))
    weight = model[0].weight.detach().numpy().tobytes()
    dynamic = ({0: torch.export.Dim("batch", min=2, max=256)},)
    with FakeTensorMode(gpu="H100"):
        inputs = (torch.randn(8, 32, device="cuda"),)
        program = torch.export.export(model.cuda(), inputs, dynamic_shapes=dynamic)
    package = torch._inductor.aoti_compile_and_package(program, package_path=f"{tmp_path}/m.pt2")
    with zipfile.ZipFile(package) as archive:
        [library] = (archive.read(name) for name in archive.namelist() if name.endswith(".so"))
        cubins = [archive.read(name) for name in archive.namelist() if name.endswith(".cubin")]
        [metadata] = (x for x in archive.namelist() if x.endswith("wrapper_metadata.json"))
        needs = json.loads(archive.read(metadata))
    assert weight in library and cubins and all(b"sm_90" in cubin for cubin in cubins)
    (tmp_path / "m.so").write_bytes(library)
    code = subprocess.check_output(["objdump", "-dp", tmp_path / "m.so"], text=True)
    assert "libcuda.so.1" in code and "%ymm" not in code and "vzeroupper" not in code
    linked = {tuple(map(int, x.split("."))) for x in re.findall(r"\bGLIBC_([\d.]+)", code)}
    assert needs["NEEDS_GLIBC"] == ".".join(map(str, max(linked)))
    assert (needs["NEEDS_GPU"], needs["NEEDS_TORCH"]) == ("sm_90", torch.__version__)
    assert served(package, [2, 32], [100, 32]) == [[[2, 4]], [[100, 4]]]


def test_an_archive_from_cpp_becomes_a_package(tmp_path, archives):
    with FakeTensorMode(gpu="H100"):
        program = torch.export.load(archives / "sliding_window.pt2")
        package = torch._inductor.aoti_compile_and_package(
            program, package_path=f"{tmp_path}/m.pt2"
        )
    short, long = served(package, [2, 2, 3], [5, 40, 3])
    assert short == [[2, 9], [2, 2, 3], [2, 0, 3], [0]]
    assert long == [[5, 12], [5, 3, 3], [5, 36, 3], [36]]


def test_unknown_weights_give_no_package(tmp_path):
    with FakeTensorMode(), torch.device("cuda"):
        program = torch.export.export(nn.Linear(64, 64), (torch.ones(2, 64),))
        with pytest.raises(UnknownValueError, match="weight"):
            torch._inductor.aoti_compile_and_package(program, package_path=f"{tmp_path}/m.pt2")
    assert not list(tmp_path.iterdir())


def test_the_example_goes_from_a_checkpoint_to_a_package(tmp_path):
    torch.save(
        pytest.importorskip("torchvision").models.resnet18().state_dict(), tmp_path / "in.pt"
    )
    example = [sys.executable, ROOT / "examples/package_for_gpu.py", tmp_path / "in.pt", tmp_path]
    subprocess.run(example, check=True)
    outputs = served(tmp_path / "package.pt2", [2, 3, 224, 224], [64, 3, 224, 224])
    assert outputs == [[[2, 1000]], [[64, 1000]]]
