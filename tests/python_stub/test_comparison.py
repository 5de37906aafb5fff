"""`--against`, which compares a run with an earlier report."""

import argparse
import copy
import json
import shutil
from pathlib import Path

import pytest

from fake_tensor._command import comparison
from tests.python_stub.command import run

STORED = Path(__file__).parents[1] / "stored"
TRAIN = """import torch
model = torch.nn.ModuleDict({"a|<b>@c": torch.nn.Linear(512, WIDTH)}).cuda()
optimizer = torch.optim.SGD(model.parameters())
for _ in range(3):
    loss = model["a|<b>@c"](torch.empty(4096, 512).cuda()).sum()
    loss.backward()
    optimizer.step()
"""


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    done = run(tmp_path_factory.mktemp("base"), TRAIN.replace("WIDTH", "4096"), "--gpu", "H100")
    return done.folder / "report.json"


def test_a_script_whose_lines_have_moved_is_the_same_on_the_bases_gpu(base, tmp_path):
    script = "# a new line\n" + TRAIN.replace("WIDTH", "4096")
    done = run(tmp_path, script, "--against", base, "--tolerance", "0")
    assert done.report["against"] == {"tolerance": 0, "failures": [], "changes": [], "notes": []}
    assert done.returncode == 0 and "The same as the base" in done.stderr


def test_growth_fails_and_is_explained(base, tmp_path):
    script = TRAIN.replace("WIDTH", "8192") + "    loss.item()\n"
    done = run(tmp_path, script, "--against", base, "--markdown", "changes.md")
    against = done.report["against"]
    assert done.returncode == 3
    assert {"peak allocated", "step time", "waits", "copied"} <= set(against["failures"])
    changes = {(x["kind"], x["name"]): (x["before"], x["after"]) for x in against["changes"]}
    assert changes["category", "parameters"] == (513 * 4096 * 4, 513 * 8192 * 4)
    assert changes["wait", "script.py:8 (aten::_local_scalar_dense)"] == (0, 3)
    assert changes["copy", "script.py:2 (aten::_to_copy)"] == changes["category", "parameters"]
    assert {"module", "line"} <= {kind for kind, _ in changes}
    markdown = (tmp_path / "changes.md").read_text()
    assert "| category | parameters | 8.02 MiB | 16.03 MiB | +100.0% |" in markdown


def test_names_are_no_markup():
    change = {"kind": "module", "name": "a|<b>@c\n*", "unit": "bytes", "before": 0, "after": 1}
    against = {"tolerance": 1, "failures": [], "changes": [change], "notes": []}
    assert "| <code>a&#124;&#60;b&#62;&#64;c&#10;&#42;</code> |" in comparison.as_markdown(against)


def scaled(report, factor):
    other = copy.deepcopy(report)
    other["memory"][0]["peak_reserved"] = round(factor * report["memory"][0]["peak_reserved"])
    return other


def test_the_tolerance_decides_and_less_is_no_failure(base):
    report = json.loads(base.read_text())
    assert comparison.compare(report, scaled(report, 1.06), 5)["failures"] == ["peak reserved"]
    assert comparison.compare(report, scaled(report, 1.04), 5)["failures"] == []
    assert comparison.compare(report, scaled(report, 0.5), 0)["failures"] == []


def test_a_run_that_shows_nothing_does_not_pass(base, tmp_path):
    done = run(tmp_path, "import torch", "--against", base)
    assert (done.returncode, done.report["against"]["failures"]) == (3, ["verdict"])


def test_more_steps_are_no_growth(base, tmp_path):
    script = TRAIN.replace("WIDTH", "4096").replace("range(3)", "range(6)")
    done = run(tmp_path, script, "--against", base)
    assert done.returncode == 0 and "The base ran 3 steps" in done.stderr


def test_a_stored_report_of_version_1_is_a_base(tmp_path):
    shutil.copy(STORED / "report.json", tmp_path / "base.json")
    script = (STORED / "job.py").read_text()
    assert run(tmp_path, script, "--against", "base.json").returncode == 0
    larger = run(tmp_path, script.replace("256, 256", "512, 256"), "--against", "base.json")
    assert larger.report["against"]["failures"] == ["peak allocated", "copied"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "Expecting value"),
        (b"[1]", "no report from"),
        (b'{"version": 2}', "its version is 2"),
        (b'{"version": 1, "sweep": []}', "report of a sweep"),
        (b'{"version": 1, "exit_status": 1}', "its run failed"),
        (b'{"version": 1, "exit_status": 0, "memory": [{"device": 1}]}', "no report from"),
    ],
)
def test_a_file_that_is_no_base_is_refused(content, cause, tmp_path):
    if content is not None:
        (tmp_path / "base.json").write_bytes(content)
    with pytest.raises(argparse.ArgumentTypeError, match=cause):
        comparison.read_base(str(tmp_path / "base.json"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_base_that_an_editor_saved_is_read(encoding, tmp_path):
    (tmp_path / "base.json").write_text((STORED / "report.json").read_text(), encoding)
    assert comparison.read_base(str(tmp_path / "base.json"))["script"] == "job.py"
