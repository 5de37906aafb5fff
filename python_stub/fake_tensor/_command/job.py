"""One run of a job. The command forks a supervisor, which protects the files and forks the job."""

import argparse
import atexit
import contextlib
import gc
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from .._core import children
from .._core.startup import sitecustomize
from . import forks, journal, launch, member, preloading, processes, ranks, report, unseen
from .files import downloads, outputs, places, system_calls
from .files.keeping import Outcome
from .files.kernel import call
from .files.mirror import Mirror
from .files.overlay import Overlay
from .files.protection import Protection

_ADOPT_ORPHANS = 36  # for prctl


class CannotStart(Exception):
    """The script has not run."""


def _protections(options: argparse.Namespace, words: list[str], work: Path) -> Iterator[Protection]:
    """In the order in which they are tried."""
    if options.unprotected:
        yield Protection()
        return
    wanted = [*options.keep, *downloads.caches()]
    own = places.named_by(words, wanted)
    paths = [parts[1] for x in (*words, *os.environ.values()) if (parts := places.split_path(x))]
    named = [places.nearest_folder(path) for path in (*wanted, *paths, "/tmp", "/var/tmp")]
    yield Overlay(work / "overlay", own, named)
    # The temporary folder may itself be an overlay, on which no other can keep its changes.
    if os.access("/dev/shm", os.W_OK):
        yield Overlay(outputs.in_memory(work), own, named)
    yield Mirror(work, own, named)


def _be_first_process(options: argparse.Namespace, program: list[str], is_trial: bool) -> int:
    call("prctl", forks.END_WITH_PARENT, signal.SIGTERM)
    journal.post("first", str(os.getpid()).encode())
    for stream in (0, 1, 2) if options.assumes_worst else (0, 1) if is_trial else ():
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    member.set_variables(options)
    preloading.write_files()
    machine = {
        "module": member.__name__,
        "journal": str(journal.folder),
        "launch": 0,
        "ranks": options.ranks,
        "most_ranks": ranks.most_that_fit(),
        "nodes": 1 if options.nproc_per_node else options.nnodes,
        "starts_ranks": bool(options.nproc_per_node),
    }
    if options.is_python and not options.nproc_per_node and os.environ.get("RANK", "").isdecimal():
        machine |= {"ranks": [int(os.environ["RANK"])]}
    children.put_on(machine)
    if options.nproc_per_node:
        size = options.nproc_per_node * options.nnodes
        ranks.start_all(options.nproc_per_node, size, sitecustomize.chosen_ranks(machine, size))
    if not options.is_python:
        _become(program)
    own = machine | {"rank": sitecustomize.take_rank()}
    sitecustomize.register(own)
    member.join(own, [sys.executable, *program])
    if options.logs_imports:
        sys.meta_path.insert(0, log := preloading.ImportLog())
        atexit.register(log.post)
    status = launch.run(program)
    return launch.exit_early(status) if preloading.has_begun else status


def _become(program: list[str]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and so would the program
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(program[0], program)
    except OSError as error:
        print(
            f"fake-tensor: cannot run {program[0]}: {error.strerror}", file=sys.stderr, flush=True
        )
        os._exit(126)


def _pass_on(number: int, _frame: object) -> None:
    """Gives a signal to the script's processes."""
    journal.post("interrupted", b"")
    if forks.is_from_terminal(number):
        return
    for process in {*journal.read("processes"), *journal.read("first")}:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process, number)


def _wait(child: int, on_signal: Any) -> int:
    """Gives the exit status. Meanwhile the signals that end a process are handled as given."""
    with forks.handling_endings(on_signal):
        while (ended := os.wait())[0] != child:
            pass
    status = os.waitstatus_to_exitcode(ended[1])
    return status if status >= 0 else 128 - status


@contextlib.contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    """With an exception, so that files which are being replaced are put back."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _give_up(error: OSError) -> NoReturn:
    journal.post("not protected", f"{error.filename}: {error.strerror}".encode(errors="replace"))
    os._exit(1)


def _kill_job(*_signal: object) -> None:
    processes.kill_descendants()
    os._exit(1)


def _supervise(protection: Protection, program: list[str]) -> list[str]:
    """Returns only in the script's process, with the words to run there."""
    call("prctl", forks.END_WITH_PARENT, signal.SIGKILL)
    # Only an ancestor may read the paths in a process's memory, and find all processes.
    call("prctl", _ADOPT_ORPHANS, 1, 0, 0, 0)
    try:
        program = protection.enter(program)
    except OSError as error:
        _give_up(error)
    ours, theirs = socket.socketpair()
    if (child := os.fork()) == 0:
        with ours, theirs:
            try:
                if protection.is_supervised:
                    listener = system_calls.report_calls(protection.hears_of_looks)
                    socket.send_fds(theirs, [b"!"], [listener])
                    os.close(listener)
            except OSError as error:
                if protection.needs_supervision:
                    _give_up(error)
        return program
    status = 1
    try:
        theirs.close()
        signal.signal(signal.SIGUSR1, _kill_job)
        call("prctl", forks.END_WITH_PARENT, signal.SIGUSR1)
        for listener in socket.recv_fds(ours, 1, 1)[1]:
            arguments = listener, protection.before
            threading.Thread(target=system_calls.supervise, args=arguments, daemon=True).start()
        for number in forks.ENDINGS:
            signal.signal(number, signal.SIG_IGN)
        status = _wait(child, signal.SIG_IGN)
        while processes.ranks_that_run() and not (journal.folder / "interrupted").exists():
            time.sleep(0.02)
        processes.end_descendants()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(status)


def _run_protected(
    options: argparse.Namespace, program: list[str], is_trial: bool, work: Path
) -> tuple[Protection, int]:
    """Gives the first protection that the kernel grants, and the script's status under it."""
    problems = {}
    refusal = journal.folder / "not protected"
    for protection in _protections(options, program, work):
        try:
            protection.build()
        except OSError as error:
            problems[type(protection)] = f"{error.filename}: {error.strerror}"
            continue
        sys.stdout.flush()
        if (child := os.fork()) == 0:
            gc.freeze()  # or else each collection would walk, and so copy, all that was imported
            sys.exit(_be_first_process(options, _supervise(protection, program), is_trial))
        status = _wait(child, _pass_on)
        if not refusal.exists():
            return protection, status
        problems[type(protection)] = refusal.read_text()
        refusal.unlink()
    raise CannotStart(
        f"this kernel gives neither an overlay nor Landlock ({'; '.join(problems.values())}), so "
        "nothing would keep the script from changing your files. To run it all the same, in a copy "
        "of them that you can afford to lose, add --unprotected."
    )


def _reports(options: argparse.Namespace, status: int) -> list[dict[str, Any]]:
    """That of the first process comes first. Launchers and helpers that used no GPU have none."""
    [first] = journal.read("first") or [0]
    ranks_given = {row["process"]: row["rank"] for row in journal.read("started")}
    reports = []
    for process in dict.fromkeys([first, *journal.read("processes")]):
        [known] = [status] if process == first else journal.read(f"status-{process}") or [None]
        if posted := journal.read(f"report-{process}"):
            [own] = posted
            own["exit_status"] = own["exit_status"] if known is None else known
        elif process in journal.read("processes"):  # native code has ended it
            own = report.of_crash(options, known or 1) | {"rank": ranks_given.get(process)}
        else:
            own = report.of_launcher(options, status)
        if (
            process == first
            or own["rank"] is not None
            or own["memory"]
            or 0 < own["exit_status"] < 128
        ):
            reports.append(own)
    return [reports[0], *sorted(reports[1:], key=lambda each: each["rank"] or 0)]


def run(options: argparse.Namespace, program: list[str], is_trial: bool = False) -> dict[str, Any]:
    """Gives the report. A trial prints nothing to standard output, and keeps only downloads."""
    with member.new_run(options) as (work, folder):
        started = time.time()
        protection, status = _run_protected(options, program, is_trial, work)
        journal.prefix = protection.prefix
        for cause in protection.refusals():
            way_out = "An absolute path leads to the mirror only from an argument or a variable."
            journal.append("unseen", [None, unseen.entry("file", "unknown", cause, way_out)])
        is_interrupted = (journal.folder / "interrupted").exists()
        whole = report.of_job(_reports(options, status), options, is_interrupted)
        files = Outcome(outputs.collect(protection.changes(), folder))
        with _termination_as_interrupt():
            files.keep_downloads()
            if not is_trial:
                status = whole["exit_status"] or 130 * is_interrupted
                files.keep(options.keep, started, status, whole)
        whole |= files.for_report() | {"outputs": str(folder)}
        whole["imports"] = next(iter(journal.read("imports")), [])
        whole["notes"] += protection.notes() + files.notes
        return whole
