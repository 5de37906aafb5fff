"""A pytest plugin that cuts a suite of GPU tests down to what a CPU can bear.

Each test function runs with its smallest parameters: those whose integers have the least product.
A hash of the name breaks ties, so that dtypes and options vary. A test that then needs more than
`GPU_MIB` of GPU memory or `SECONDS` of CPU time is stopped as too large.

`--outcomes FILE` gets a line of JSON for each test: its name, its outcome and the cause.
"""

import json
import math
import signal
import zlib

import pytest
import torch
from torch.utils import _pytree as pytree

GPU_MIB = 512
SECONDS = 5


class OutOfTime(BaseException):
    pass


def pytest_addoption(parser):
    parser.addoption("--outcomes", metavar="FILE")


def _size(item):
    values = pytree.tree_leaves(item.callspec.params if hasattr(item, "callspec") else ())
    product = math.prod(value for value in values if type(value) is int and value > 0)
    return product, zlib.crc32(item.name.encode())


def pytest_collection_modifyitems(config, items):
    by_function = {}
    for item in items:
        by_function.setdefault((item.parent.nodeid, item.originalname), []).append(item)
    items[:] = [min(variants, key=_size) for variants in by_function.values()]


def _stop(*_):
    raise OutOfTime(f"over {SECONDS} s")


def _allocations():
    return torch.cuda.memory_stats().get("allocation.all.allocated", 0)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    allowed = GPU_MIB * 2**20 + torch.cuda.memory_reserved()
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    before = _allocations()
    signal.signal(signal.SIGPROF, _stop)
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    try:
        return (yield)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        item.used_gpu = _allocations() > before


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when == "call" or not report.passed:
        outcome, cause = report.outcome, ""
        if call.excinfo:
            cause = " ".join(call.excinfo.exconly().split())[:300]
            if call.excinfo.errisinstance((OutOfTime, torch.OutOfMemoryError)):
                outcome = "too large"
        elif report.failed:
            cause = report.longreprtext[:300]
        if outcome == "passed" and not item.used_gpu:
            outcome = "no GPU test"
        with open(item.config.getoption("outcomes"), "a") as file:
            print(json.dumps([item.nodeid, outcome, cause, round(call.duration, 1)]), file=file)
    return report
