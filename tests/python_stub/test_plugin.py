"""`pytest --fake-cuda` on a project of its own."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.python_stub.command import run

CONFTEST = """
import torch
SEEN = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
"""
SUITE = """
import unittest, pytest, torch
from conftest import SEEN

@torch.library.custom_op("suite::native", mutates_args=(), device_types="cuda")
def native(x: torch.Tensor) -> torch.Tensor:
    x.data_ptr()

@pytest.mark.parametrize("name", SEEN)
def test_machine(name):
    assert name == torch.cuda.get_device_name() == "Tesla T4"

@unittest.skipUnless(torch.cuda.is_available(), "needs a GPU")
class Values(unittest.TestCase):
    def test_right(self):
        self.assertEqual(torch.arange(4, device="cuda").sum().item(), 6)

    def test_wrong(self):
        self.assertEqual(torch.randn(9, device="cuda").sum().item(), 0)

def test_uncomputable():
    native(torch.ones(2, device="cuda"))

def test_uncomputable_and_caught():
    with pytest.raises(RuntimeError):
        test_uncomputable()

@pytest.mark.xfail
def test_uncomputable_and_expected_to_fail():
    test_uncomputable()
"""
UNCOMPUTABLE = [f"test_uncomputable{x}" for x in ("", "_and_caught", "_and_expected_to_fail")]


def run_suite(folder, *options, ini=""):
    for name, text in {"conftest.py": CONFTEST, "test_suite.py": SUITE}.items():
        (folder / name).write_text(text)
    (folder / "pytest.ini").write_text(f"[pytest]\n{ini}")
    words = [sys.executable, "-m", "pytest", "--junitxml=results.xml", *options]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True)


def outcomes(folder):
    found = {"passed": [], "failure": [], "skipped": []}
    for case in ElementTree.parse(folder / "results.xml").iter("testcase"):
        kinds = [child.tag for child in case if child.tag != "properties"]
        found[kinds[0] if kinds else "passed"].append(case.get("name").partition("[")[0])
    return {kind: sorted(names) for kind, names in found.items()}


@pytest.mark.parametrize("workers", [(), ("-n", "1")], ids=["alone", "xdist"])
def test_what_cannot_be_computed_fails_and_is_counted_apart(tmp_path, workers):
    done = run_suite(tmp_path, "--fake-cuda", "--fake-gpu", "T4", *workers)
    assert outcomes(tmp_path) == {
        "passed": ["test_machine"] * 2 + ["test_right"],
        "failure": [*UNCOMPUTABLE, "test_wrong"],
        "skipped": [],
    }, done.stdout
    assert "3 could not be computed, 1 failed by themselves" in done.stdout
    assert "test_uncomputable: suite::native cannot be computed" in done.stdout


def test_the_ini_file_has_the_same_options(tmp_path):
    ini = "fake_cuda = true\nfake_gpu = T4\nfake_devices = 3\nfake_skip_uncomputable = true"
    done = run_suite(tmp_path, ini=ini)
    assert outcomes(tmp_path) == {
        "passed": ["test_machine"] * 3 + ["test_right"],
        "failure": ["test_wrong"],
        "skipped": UNCOMPUTABLE,
    }, done.stdout


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--fake-gpu", "T4"], "need --fake-cuda"),
        (["--fake-cuda", "--fake-devices", "two"], "expected a whole number"),
        (["--fake-cuda", "--fake-gpu", "Z9"], "there is no GPU profile 'Z9'"),
    ],
)
def test_a_wrong_option_is_a_usage_error(tmp_path, options, cause):
    done = run_suite(tmp_path, *options)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR and cause in done.stderr


def test_the_command_passes_no_test_on_an_assumption(tmp_path):
    source = """
import pytest, torch
def test_wrong():
    assert torch.randn(9, device="cuda").sum().item() == 0
if __name__ == "__main__":
    raise SystemExit(pytest.main([__file__]))
"""
    done = run(tmp_path, source)
    assert done.returncode == 1 and "pytest --fake-cuda" in done.stdout
