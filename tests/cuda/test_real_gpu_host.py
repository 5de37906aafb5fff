"""A host with one real GPU, which the null driver plays: a mode is still the whole machine."""

import os
import subprocess
import sys

import pytest

from fake_tensor import FakeTensorMode
from tests.cuda.null_driver.build import build, can_be_built
from tests.python_stub.test_time import CALIBRATE

pytestmark = pytest.mark.skipif(not can_be_built(), reason="it needs PyPI's torch for CUDA")

JOB = """
import sys, torch, fake_tensor

def use_the_real_gpu():
    assert torch.cuda.device_count() == torch.accelerator.device_count() == 1
    before = torch.cuda.memory_allocated()
    real = torch.empty(2**20, device="cuda")
    assert not fake_tensor.is_fake(real) and "T4" in torch.cuda.get_device_name()
    assert torch.accelerator.memory_allocated() == torch.cuda.memory_allocated() == before + 2**22
    with torch.cuda.stream(side := torch.cuda.Stream()):
        assert torch.accelerator.current_stream().stream_id == side.stream_id
        torch.Event("cuda").record()
    assert torch.cuda.current_device() == 0
    return real

held = use_the_real_gpu() if sys.argv[1] == "started" else None
with fake_tensor.FakeTensorMode(gpu="H100", devices=4) as mode:
    assert torch.cuda.device_count() == torch.accelerator.device_count() == 4
    assert "H100" in torch.cuda.get_device_name(3) and torch.accelerator.memory_allocated(0) == 0
    model = torch.nn.Linear(8, 8).to("cuda:1")
    with torch.cuda.stream(torch.cuda.Stream(1)):
        model(torch.ones(2, 8, device="cuda:1")).sum().backward()
    torch.cuda.synchronize(1)
    assert torch.accelerator.memory_allocated(1) == mode.memory(1).allocated > 0
    torch.cuda.set_device(3)
    assert torch.ones(1, device="cuda").device.index == 3
    with fake_tensor.suspended():
        assert torch.cuda.device_count() == 1
assert (model.weight * 2).device.index == 1
model(model.weight).sum().backward()
use_the_real_gpu()
"""


@pytest.mark.parametrize("cuda", ["started", "not started"])
def test_the_mode_has_four_gpus_and_the_host_keeps_its_one(cuda):
    variables = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"}
    variables |= {"LD_PRELOAD": str(build()), "NULL_GPU": "T4", "NULL_GPU_COUNT": "1"}
    done = subprocess.run(
        [sys.executable, "-c", JOB, cuda], env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_a_calibration_writes_a_profile_of_that_gpu(tmp_path):
    variables = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"}
    variables |= {"LD_PRELOAD": str(build()), "NULL_GPU": "T4", "NULL_GPU_COUNT": "1"}
    words = [sys.executable, "-c", CALIBRATE, "--calibrate"]
    subprocess.run(words, cwd=tmp_path, env=variables, check=True)
    with FakeTensorMode(gpu=str(tmp_path / "gpu.json")) as mode:
        assert (mode.gpu.name, mode.gpu.capability) == ("Tesla T4", (7, 5))
