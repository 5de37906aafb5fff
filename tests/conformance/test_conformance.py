"""A quick slice of the conformance run.

It runs in processes of its own: it forks, and PyTorch's sample tables change global settings.
"""

import gzip
import json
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


def test_a_recording_is_compared_and_a_difference_from_it_is_reported(tmp_path):
    faithful, altered = tmp_path / "faithful.json.gz", tmp_path / "altered.json.gz"
    done = run("tests.conformance.recording", faithful, "--device", "cpu", "--entries", "^mm$")
    assert done.returncode == 0, done.stderr
    content = json.loads(gzip.decompress(faithful.read_bytes()))
    next(iter(content["outcomes"].values()))["facts"]["output 0"]["strides"] = [77, 1]
    altered.write_bytes(gzip.compress(json.dumps(content).encode()))

    done = run("tests.conformance", "^mm$", "--recordings", faithful, altered)

    assert "output 0 strides: real [77, 1]" in done.stdout
    assert "against altered.json.gz: 1 entries have disagreements" in done.stderr
    assert "faithful" not in done.stderr
