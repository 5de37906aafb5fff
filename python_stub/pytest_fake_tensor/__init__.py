"""The pytest plugin of fake_tensor.

It stands outside that package so that a test run which does not use it does not import torch.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from fake_tensor import FakeTensorMode


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "fake_cuda(**options): the options of the fake_cuda fixture's FakeTensorMode"
    )


@pytest.fixture
def fake_cuda(request: pytest.FixtureRequest) -> Iterator["FakeTensorMode"]:
    """Runs the test on a virtual CUDA machine, and gives its FakeTensorMode."""
    from fake_tensor import FakeTensorMode

    options = {}
    # A test's own options override those of its class and its module.
    for marker in reversed(list(request.node.iter_markers("fake_cuda"))):
        if marker.args:
            raise TypeError('the fake_cuda marker takes only keywords, such as gpu="H100"')
        options.update(marker.kwargs)
    with FakeTensorMode(**options) as mode:
        yield mode
