"""One run of a job: its processes, and what becomes of its files. This process only watches."""

import argparse
import ctypes
import json
import os
import pickle
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from . import changes, guard, journal, peers, rank, report
from .view import View

_END_WITH_PARENT = 1  # for prctl
_TORCHRUN = {
    "MASTER_ADDR": "127.0.0.1",
    "MASTER_PORT": "29500",
    "ROLE_NAME": "default",
    "TORCHELASTIC_RUN_ID": "none",
    "TORCHELASTIC_RESTART_COUNT": "0",
    "TORCHELASTIC_MAX_RESTARTS": "0",
    "TORCHELASTIC_USE_AGENT_STORE": "False",
}


def _enter_view(views: list[View]) -> None:
    """The temporary folder may itself be an overlay, on which no other can keep its changes."""
    for view in views:
        try:
            return view.enter(journal.folder)
        except OSError as error:
            problem = error
    journal.post("no-view", str(problem).encode())
    print(f"fake-tensor: {report.without_view(str(problem))}.", file=sys.stderr)


def _be_first_process(options: argparse.Namespace, program: list[str], is_trial: bool) -> int:
    ctypes.CDLL(None).prctl(_END_WITH_PARENT, signal.SIGTERM)
    if is_trial:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    peers.program = program
    if options.nproc_per_node:
        size = options.nproc_per_node * options.nnodes
        first, *others = options.ranks or sorted({0, size - 1})
        os.environ.update(_TORCHRUN | dict(os.environ))
        os.environ.update(peers.variables(first, options.nproc_per_node, size))
        peers.claim(first)
        for other in others:
            peers.start(other)
    elif "RANK" in os.environ:
        peers.claim(peers.rank_in(os.environ))
    return rank.run(options, program)


def _wait(child: int) -> int:
    """A terminal's interrupt reaches the script by itself."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda number, _frame: os.kill(child, number))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    while any(map(peers.is_running, peers.started())):
        time.sleep(0.02)
    return status if status >= 0 else 128 - status


def _reports(options: argparse.Namespace, child: int, status: int) -> list[dict[str, Any]]:
    """A process that native code ended has posted none."""
    found = {path.name: json.loads(path.read_bytes()) for path in journal.folder.glob("report-*")}
    missing = sorted(set(peers.started()) - {each["rank"] for each in found.values()})
    if f"report-{child}" not in found:
        first = missing.pop(0) if missing else None
        found[f"report-{child}"] = report.of_crash(options, status) | {"rank": first}
    first_report = found.pop(f"report-{child}")
    first_report["exit_status"] = status
    crashed = [report.of_crash(options, 1) | {"rank": each} for each in missing]
    return [first_report, *sorted([*found.values(), *crashed], key=lambda each: each["rank"] or 0)]


def run(options: argparse.Namespace, program: list[str], is_trial: bool = False) -> dict[str, Any]:
    """Gives the report. A trial prints nothing to standard output, and keeps only downloads."""
    folder = Path(tempfile.mkdtemp(prefix="fake-tensor-")).resolve()
    journal.folder = folder / "journal"
    journal.folder.mkdir()
    journal.post("options", pickle.dumps(options))
    views = [View(folder / "view"), View(Path("/dev/shm", folder.name))]
    started = time.time()
    sys.stdout.flush()
    child = os.fork()
    if child == 0:
        _enter_view(views)
        sys.exit(_be_first_process(options, program, is_trial))
    try:
        status = _wait(child)
        files = changes.Changes(options.keep, not is_trial, started)
        no_view = journal.folder / "no-view"
        if no_view.exists():
            files.settle(guard.new_files())
            guard.remove(files.dropped)
        else:
            files.settle(
                change
                for view in views
                for change in view.changes()
                if not change[0].is_relative_to(folder)
            )
        whole = report.of_job(_reports(options, child, status), options, files)
        if no_view.exists():
            whole["notes"].append(report.without_view(no_view.read_text()))
        return whole
    finally:
        for view in views:
            view.remove()
        shutil.rmtree(folder, ignore_errors=True)
