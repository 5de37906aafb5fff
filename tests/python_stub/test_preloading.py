"""The trials of --largest-fit start with the script's packages imported, and give the same."""

import os
import tempfile
from pathlib import Path

import pytest

from tests.files import linux

PACKAGE = """
import os, sys, torch
print("importing the package", file=sys.stderr)
HAS_GPU = torch.cuda.is_available()
FACTOR = int(os.environ.get("FACTOR", 1)) * getattr(torch, "factor", 1)
os.makedirs("made by the import", exist_ok=True)
with open("made by the import/log", "a") as log:
    log.write("imported\\n")
"""
USE = """
import sys, torch
assert package.HAS_GPU
with open("made by the import/log", "r+") as log:
    assert log.read() == "imported\\n"
    log.write("a trial")
torch.empty(int(sys.argv[1]) * package.FACTOR * 2**31, dtype=torch.uint8, device="cuda")
"""


def search(folder, opening, package=PACKAGE, kernel="overlay", as_user=False):
    """Gives the largest fit, and how often the package was imported."""
    (installed := folder / "site-packages").mkdir()
    (installed / "package.py").write_text(package)
    options = "--gpu", "L4", "--largest-fit"
    variables = {"PYTHONPATH": str(installed)}
    done = linux.run(
        kernel,
        folder,
        opening + USE,
        *options,
        arguments=["{}"],
        variables=variables,
        as_user=as_user,
    )
    assert len(done.report["tried"]) > 2, done.stderr
    assert not (folder / "made by the import").exists()
    imports = done.stderr.count("importing the package")
    return done.report["largest_fit"], imports if imports < len(done.report["tried"]) else "each"


@pytest.mark.parametrize(
    ("opening", "expected"),
    [
        ("import package", (10, 1)),
        ("import os; os.environ['FACTOR'] = '2'; import package", (5, 1)),
        ("print(); import package", (10, 2)),
        ("import os; os.environ['FACTOR'] = str(2); import package", (5, "each")),
        ("import torch; torch.factor = 2; import package", (5, "each")),
    ],
)
def test_packages_are_imported_as_the_script_would(opening, expected, tmp_path):
    assert search(tmp_path, opening) == expected


def test_a_package_that_takes_gpu_memory_is_imported_by_each_trial(tmp_path):
    package = PACKAGE + "TABLE = torch.empty(2**33, dtype=torch.uint8, device='cuda')"
    assert search(tmp_path, "import package", package) == (6, "each")


def test_a_package_that_reads_the_arguments_is_imported_by_each_trial(tmp_path):
    package = PACKAGE + "FACTOR = int(' '.join(sys.argv).split()[1])"
    assert search(tmp_path, "import package", package) == (3, "each")


def test_in_a_mirror_each_trial_imports_for_itself(tmp_path):
    assert search(tmp_path, "import package", kernel="mirror") == (10, "each")


def test_a_user_who_is_not_root_has_them_imported_once():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        assert search(Path(folder), "import package", as_user=True) == (10, 1)
