"""What is saved in a mode loads on a GPU, which the null driver plays, without this package."""

import subprocess
import sys

import pytest

from tests.cuda.null_driver.build import can_be_built
from tests.cuda.sides import environment_of

pytestmark = pytest.mark.skipif(not can_be_built(), reason="it needs PyPI's torch for CUDA")

SAVE = """
import pickle, fake_tensor, scaling, torch
torch._dynamo.config.enable_aot_compile = True
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.GRU(4, 4))
with fake_tensor.FakeTensorMode(gpu="H100"):
    torch.cuda.memory._record_memory_history()
    x = torch.ones(2, 4, device="cuda")
    optimizer = torch.optim.AdamW(model.cuda().parameters())
    torch.save({
        "model": model, "optimizer": optimizer, "x": x, "storage": x.untyped_storage(),
        "scaler": torch.amp.GradScaler(), "random": torch.cuda.get_rng_state_all()[:1],
        "generator": torch.Generator("cuda").manual_seed(7), "error": torch.OutOfMemoryError(),
        "functions": [torch.cuda.is_available, torch.cuda.synchronize, torch.save, torch.Tensor.to],
    }, "all.pt")
    torch.cuda.memory._dump_snapshot("memory.pickle")
    torch.export.save(torch.export.export(model[0], (x,)), "program.pt2")
    compiled = torch.compile(scaling.scale, fullgraph=True).aot_compile(((x,), {}))
    compiled.save_compiled_function("scale.bin")
"""
LOAD = """
import pickle, sys, torch
sys.modules["fake_tensor"] = None  # as if it were not installed
torch._dynamo.config.enable_aot_compile = True
saved = torch.load("all.pt", weights_only=False)
x = saved["x"]
assert x.is_cuda and saved["model"][0](x).is_cuda and saved["generator"].initial_seed() == 7
torch.cuda.set_rng_state_all(saved["random"])
assert pickle.load(open("memory.pickle", "rb"))["segments"]
assert torch.export.load("program.pt2").module()(x).shape == (2, 4)
assert torch.compiler.load_compiled_function(open("scale.bin", "rb"))(x).shape == (2, 4)
"""


def test_nothing_needs_the_package(tmp_path):
    (tmp_path / "scaling.py").write_text("def scale(x):\n    return x.sin() * 2\n")
    subprocess.run([sys.executable, "-c", SAVE], cwd=tmp_path, check=True)
    on_gpu = environment_of("null", "H100")
    subprocess.run([sys.executable, "-c", LOAD], cwd=tmp_path, env=on_gpu, check=True)
