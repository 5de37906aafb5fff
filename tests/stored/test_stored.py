"""What users stored with an earlier release opens whole."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from fake_tensor import FakeTensorMode, UnknownValueError, load_on_cpu, materialize

HERE = Path(__file__).parent
WEIGHT = torch.arange(6.0).view(2, 3)
needs_their_torch = pytest.mark.skipif(torch.__version__ < "2.16", reason="torch 2.16 wrote them")


@needs_their_torch
@pytest.mark.parametrize("name", ["known.pt2", "from_cpp.pt2"])
def test_an_archive_runs_at_another_batch_size(name):
    x = torch.randn(7, 3)
    torch.testing.assert_close(load_on_cpu(HERE / name).module()(x), x @ WEIGHT.T + 1)


@pytest.mark.parametrize(
    "load",
    [
        lambda: torch.load(HERE / "placeholders.pt"),
        pytest.param(
            lambda: torch.export.load(HERE / "placeholders.pt2").state_dict,
            marks=needs_their_torch,
        ),
    ],
)
def test_placeholders_are_unknown_and_the_rest_is_known(load):
    with FakeTensorMode():
        state = load()
    assert torch.equal(materialize(state["weight"]), WEIGHT)
    assert (state["bias"].shape, state["bias"].device) == ((2,), torch.device("cuda:0"))
    with pytest.raises(UnknownValueError, match="placeholder"):
        materialize(state["bias"])


def has_all_of(old, new):
    if isinstance(old, dict):
        return all(key in new and has_all_of(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(has_all_of, old, new))
    return type(old) is type(new) and (isinstance(old, str) or old == new)


def test_a_report_still_has_every_field_of_version_1(tmp_path):
    shutil.copy(HERE / "job.py", tmp_path)
    command = [sys.executable, "-m", "fake_tensor", "--json", "report.json", "job.py"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    old, new = (json.loads((folder / "report.json").read_text()) for folder in (HERE, tmp_path))
    assert has_all_of(old, new), new
