import os
import subprocess
from pathlib import Path

import pytest

from tests.older_releases import reason_to_fail


def pytest_collection_modifyitems(items):
    for item in items:
        if reason := reason_to_fail(item.name):
            item.add_marker(pytest.mark.xfail(reason=reason, run="crashes" not in reason))


@pytest.fixture(scope="session")
def build_dir():
    """The CMake build tree, which `make test` names."""
    if "FAKE_TENSOR_BUILD_DIR" not in os.environ:
        pytest.skip("FAKE_TENSOR_BUILD_DIR is not set; `make test` sets it")
    return Path(os.environ["FAKE_TENSOR_BUILD_DIR"])


@pytest.fixture(scope="session")
def archives(build_dir, tmp_path_factory):
    """A folder with the archives that tests/export/write_archives.cpp exports from C++."""
    folder = tmp_path_factory.mktemp("archives")
    subprocess.run([build_dir / "tests" / "export" / "write_archives", folder], check=True)
    return folder
