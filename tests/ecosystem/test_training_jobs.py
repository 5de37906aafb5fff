"""The command runs the unmodified scripts in jobs/, finds that they fit and leaves no file."""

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
@pytest.mark.parametrize("limit", [(), ("--max-steps", "2")], ids=["whole", "cut short"])
def test_the_job_runs(name, limit, tmp_path):
    done = run(tmp_path, (JOBS / f"{name}.py").read_text(), *limit, *OPTIONS.get(name, ()))
    assert (done.returncode, done.report["verdict"]) == (0, "fits"), done.stderr[-6000:]
    assert done.report["memory"][0]["at_peak"]["parameters"] > 0
    assert sorted(os.listdir(tmp_path)) == ["report.json", "script.py"]
    if name == "deepspeed_zero3":
        assert done.report["time"]["steps"] == (2 if limit else 3)
