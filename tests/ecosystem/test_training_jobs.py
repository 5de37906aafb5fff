"""The command runs the unmodified scripts in jobs/ to their end, and leaves no checkpoint."""

import os
from pathlib import Path

import pytest

from tests.python_stub.command import run

JOBS = Path(__file__).with_name("jobs")
OPTIONS = {
    "deepspeed_zero3": ["--nproc-per-node", "4"],
    "fsdp_tensor_pipeline": ["--nproc-per-node", "4", "--nnodes", "3"],
}


@pytest.mark.parametrize("name", sorted(path.stem for path in JOBS.glob("*.py")))
def test_the_job_runs(name, tmp_path):
    done = run(tmp_path, (JOBS / f"{name}.py").read_text(), *OPTIONS.get(name, ()))
    assert (done.returncode, done.report["verdict"]) == (0, "fits"), done.stderr[-6000:]
    assert done.report["memory"][0]["at_peak"]["parameters"] > 0
    left = [name for _, _, names in os.walk(tmp_path) for name in names]
    assert not [name for name in left if name.endswith((".pt", ".ckpt", ".safetensors", ".distcp"))]
    assert not list(tmp_path.rglob("checkpoint-*"))
