"""The GPU tests of other projects, unmodified, from their source distributions.

Run with -s to see the counts, and the cause of each test that did not pass.
"""

import collections
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

PLUGINS = Path(__file__).parent
# Tests that fail in these words need a model or a data set that this machine cannot download.
NEEDS_NETWORK = re.compile(
    r"couldn't connect to|ConnectionError|LocalEntryNotFound|OfflineMode|offline mode|"
    r"Couldn't (find|reach)|Network is unreachable|If you were trying to load it from 'https"
)
# These fail on a real GPU too, so they are listed and do not count.
BROKEN = re.compile(
    r"can't open file '.*/(examples|scripts)/|"  # the distribution leaves those folders out
    r"_setup_dist\(\) got an unexpected keyword argument"
)


def unpack(requirement, folder):
    download = "pip download --quiet --no-deps --no-build-isolation --no-binary :all:".split()
    subprocess.run([sys.executable, "-m", *download, requirement], cwd=folder, check=True)
    shutil.unpack_archive(next(folder.glob("*.tar.gz")), folder)
    return next(path for path in folder.iterdir() if path.is_dir())


def run_pytest(project, *options):
    variables = {
        "PYTHONPATH": f"{project / 'src'}:{PLUGINS}",
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "TESTS_WITH_NO_GPU": str(project / "no_gpu.txt"),
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",  # beside other tests, LAPACK's threads would spin for minutes
    }
    words = (
        "-m pytest -q --tb=native -o addopts= --timeout 600 --continue-on-collection-errors".split()
    )
    with open(project / "output.txt", "w") as output:
        words = [sys.executable, *words, "--junitxml=results.xml", *options]
        subprocess.run(words, cwd=project, env=os.environ | variables, stdout=output)


def share_that_passes(project):
    found = collections.defaultdict(list)
    for case in ElementTree.parse(project / "results.xml").iter("testcase"):
        problem = next((x for x in case if x.tag in ("failure", "error", "skipped")), None)
        kind, cause = ("passed", "") if problem is None else (problem.tag, problem.get("message"))
        if kind in ("failure", "error"):
            kind = "broken" if BROKEN.search(problem.text or "") else "failed"
            kind = "need the network" if NEEDS_NETWORK.search(problem.text or "") else kind
        found[kind].append(f"{case.get('classname')}.{case.get('name')}: {cause[:200]!r}")
    print(
        project.name,
        {kind: len(tests) for kind, tests in found.items()},
        *found["failed"],
        *found["broken"],
        sep="\n",
    )
    assert len(found["passed"]) > 40
    return len(found["passed"]) / (len(found["passed"]) + len(found["failed"]))


@pytest.mark.parametrize("requirement", ["accelerate==1.16.0", "peft==0.22.0"])
def test_the_tests_that_need_a_gpu_pass(requirement, tmp_path):
    project = unpack(requirement, tmp_path)
    (project / "tests/__init__.py").touch()  # peft's distribution leaves it out
    # Megatron-Core, which other tests here need, cannot be imported with this torch.
    options = "-p", "gpu_only", "--ignore=tests/test_lora_megatron.py", "tests"
    run_pytest(project, *options)
    run_pytest(project, "--fake-cuda", *options)
    assert share_that_passes(project) >= 0.95


def test_ligers_kernels_pass_at_small_sizes(tmp_path):
    project = unpack("liger-kernel==0.8.7", tmp_path)
    # Its `make test` leaves these out too: they train whole models, or need other compilers.
    left_out = [f"--ignore=test/{name}" for name in ("convergence", "cute", "cutedsl", "cutile")]
    run_pytest(project, "-p", "bearable", "--fake-cuda", *left_out, "test")
    assert share_that_passes(project) >= 0.85
