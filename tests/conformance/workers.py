"""Runs jobs in another process, and carries on after one that crashes or hangs."""

import contextlib
import itertools
import multiprocessing
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass

SECONDS_PER_JOB = 120

_under_test = multiprocessing.RawValue("b", False)


@dataclass
class Job:
    name: object
    run: Callable


@contextlib.contextmanager
def under_test():
    """Marks the code whose crashes count. Real kernels crash on some bad input too."""
    _under_test.value = True
    try:
        yield
    finally:
        _under_test.value = False


def _work(groups, jobs_of, start, pipe):
    first_group, first_job = start
    for group in range(first_group, len(groups)):
        jobs = enumerate(jobs_of(groups[group]))
        for number, job in itertools.islice(jobs, first_job if group == first_group else 0, None):
            signal.alarm(SECONDS_PER_JOB)
            pipe.send(("started", (group, number), job.name))
            pipe.send(("finished", None, job.run()))
    signal.alarm(0)


def _messages(pipe):
    with contextlib.suppress(EOFError):
        while True:
            yield pipe.recv()


def run_jobs(groups, jobs_of, on_crash=None, start_method="fork"):
    """Yields `job.run()` for each job of `jobs_of(group)`, or `on_crash(job.name, signal)`."""
    context, start = multiprocessing.get_context(start_method), (0, 0)
    while True:
        receiver, sender = context.Pipe(duplex=False)
        worker = context.Process(target=_work, args=(groups, jobs_of, start, sender), daemon=True)
        _under_test.value = False
        worker.start()
        sender.close()
        running = latest = None
        for kind, position, value in _messages(receiver):
            if kind == "started":
                running, latest = value, position
            else:
                running = None
                yield value
        worker.join()
        if worker.exitcode == 0:
            return
        if worker.exitcode > 0 or latest is None:
            raise RuntimeError(f"the harness itself failed, with status {worker.exitcode}")
        # An earlier job may have damaged the process, so only a crash in a fresh one counts.
        if running and latest != start:
            start = latest
            continue
        if running and _under_test.value:
            yield on_crash(running, signal.Signals(-worker.exitcode).name)
        elif running:
            print(f"skipped {running}: real execution crashed", file=sys.stderr)
        start = (latest[0], latest[1] + 1)
