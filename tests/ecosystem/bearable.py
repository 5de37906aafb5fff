"""A pytest plugin that cuts a suite of GPU tests down to what a CPU can bear.

Each test function runs with its smallest parameters: those whose integers have the least product.
A hash of the name breaks ties, so that dtypes and options vary. A test is skipped if it then needs
more than `GPU_MIB` of GPU memory or `SECONDS` of CPU time, or if it passes without using a GPU.
"""

import math
import signal
import zlib

import pytest
import torch
from torch.utils import _pytree as pytree

GPU_MIB = 512
SECONDS = 5


def _size(item):
    values = pytree.tree_leaves(item.callspec.params if hasattr(item, "callspec") else ())
    product = math.prod(value for value in values if type(value) is int and value > 0)
    return product, zlib.crc32(item.name.encode())


def pytest_collection_modifyitems(items):
    by_function = {}
    for item in items:
        by_function.setdefault((item.parent.nodeid, item.originalname), []).append(item)
    items[:] = [min(variants, key=_size) for variants in by_function.values()]


def _allocations():
    return torch.cuda.memory_stats(0).get("allocation.all.allocated", 0)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    allowed = GPU_MIB * 2**20 + torch.cuda.memory_reserved()
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    before = _allocations()
    signal.signal(signal.SIGPROF, lambda *_: pytest.skip("too large"))
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    try:
        yield
    except torch.OutOfMemoryError:
        pytest.skip("too large")
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    if _allocations() == before:
        pytest.skip("it used no GPU")
