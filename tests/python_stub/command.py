"""Runs a script under the command."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace


def run(
    folder,
    source,
    *options,
    arguments=(),
    start=("-m", "fake_tensor"),
    variables=None,
    before=None,
):
    """`before` runs in the new process, before Python starts there."""
    (folder / "script.py").write_text(source)
    file = folder / "report.json"
    file.unlink(missing_ok=True)
    command = [sys.executable, *start, "--json", file.name, *options, "script.py", *arguments]
    # As in an active environment, `python` in a launch line is this one.
    path = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    environment = os.environ | {"PATH": path} | (variables or {})
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, preexec_fn=before
    )
    assert file.exists() or done.returncode == 2, done.stderr
    report = json.loads(file.read_text()) if file.exists() else None
    return SimpleNamespace(**vars(done), report=report, folder=folder)
