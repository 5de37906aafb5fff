"""Runs a script under the command."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace


def run(folder, source, *options, arguments=(), start=("-m", "fake_tensor"), variables=None):
    (folder / "script.py").write_text(source)
    command = [sys.executable, *start, "--json", "report.json", *options, "script.py", *arguments]
    environment = os.environ | (variables or {})
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert (folder / "report.json").exists(), done.stderr
    report = json.loads((folder / "report.json").read_text())
    return SimpleNamespace(**vars(done), report=report, folder=folder)
