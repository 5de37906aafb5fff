import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def build_dir():
    """The CMake build tree, which `make test` names."""
    if "FAKE_TENSOR_BUILD_DIR" not in os.environ:
        pytest.skip("FAKE_TENSOR_BUILD_DIR is not set; `make test` sets it")
    return Path(os.environ["FAKE_TENSOR_BUILD_DIR"])
