"""A pytest plugin that keeps the tests of another project which run only where there is a GPU.

A first run, with no GPU, only collects, and lists the tests that it would not skip. A second one,
with --fake-cuda, leaves those out.
"""

import os
from pathlib import Path

import pytest
from _pytest.skipping import evaluate_skip_marks


def _is_skipped(item):
    marked = (getattr(item, name, None) for name in ("cls", "obj"))
    return evaluate_skip_marks(item) or any(getattr(x, "__unittest_skip__", False) for x in marked)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    file = Path(os.environ["TESTS_WITH_NO_GPU"])
    runnable = [item for item in items if not _is_skipped(item)]
    if config.getoption("fake_cuda"):
        others = set(file.read_text().splitlines())
        items[:] = [item for item in runnable if item.nodeid not in others]
    else:
        file.write_text("\n".join(item.nodeid for item in runnable))
        items.clear()
