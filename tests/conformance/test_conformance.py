"""A quick slice of the conformance run.

It runs in processes of its own: it forks, and PyTorch's sample tables change global settings.
"""

import subprocess
import sys
from pathlib import Path


def run(module, *arguments):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    root = Path(__file__).parents[2]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)


def test_one_sample_of_every_entry_agrees_with_and_without_python():
    suites = ["float32", "bfloat16", "out", "errors", "cuda"]
    done = run("tests.conformance", "--samples", 1, "--replay", "--suites", *suites)
    assert done.returncode == 0, done.stdout + done.stderr


def test_sparse_samples_agree_or_raise_a_typed_error():
    done = run("tests.conformance.sparse", 2)
    assert done.returncode == 0, done.stdout + done.stderr
