import os
import subprocess
from pathlib import Path

import pytest
import torch

# The rules follow the newest torch. In these cases an older one behaves otherwise.
CHANGED_SINCE_2_14 = {
    "test_agrees_with_the_cpu[clamp_max]": "it wrapped a bound that the dtype cannot hold",
    "test_agrees_with_the_cpu[logcumsumexp]": "it rejected empty and zero-dim integers",
    "test_agrees_with_the_cpu[elementwise_loss]": "huber_loss's backward rejected mixed dtypes",
    "test_a_sobol_sequence_is_the_real_one[False]": "its typed pointers have no hook",
    "test_a_sobol_sequence_is_the_real_one[True]": "its typed pointers have no hook",
    "test_pointwise_operators_take_a_cpu_scalar_where_pytorch_declares_no_device_check": (
        "silu_backward had another device check"
    ),
}


def pytest_collection_modifyitems(items):
    for item in items:
        if torch.__version__ < "2.16" and item.name in CHANGED_SINCE_2_14:
            item.add_marker(pytest.mark.xfail(reason=CHANGED_SINCE_2_14[item.name]))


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
