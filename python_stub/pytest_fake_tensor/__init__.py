"""The pytest plugin of fake_tensor.

It stands outside that package so that a test run which does not use it does not import torch.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from fake_tensor import FakeTensorMode

_GPU, _DEVICES = "A100-80GB", 2


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("fake-cuda", "GPU tests with no GPU")
    for name, metavar, about in (
        ("fake_cuda", None, "run the tests on virtual GPUs, whose values the CPU computes"),
        ("fake_gpu", "NAME", f"the kind of GPU (default: {_GPU})"),
        ("fake_devices", "N", f"how many GPUs there are (default: {_DEVICES})"),
        ("fake_skip_uncomputable", None, "skip the tests that only a real GPU can compute"),
    ):
        kind: dict[str, Any] = {"metavar": metavar} if metavar else {"action": "store_true"}
        group.addoption(f"--{name.replace('_', '-')}", help=about, **kind)
        ini_type: Any = "string" if metavar else "bool"
        parser.addini(name, about, ini_type)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """The GPUs are there before any code of the project's can ask for them."""
    given = vars(early_config.known_args_namespace)

    def setting(name: str) -> Any:
        return given[name] or early_config.getini(name)

    if not setting("fake_cuda"):
        if given["fake_gpu"] or given["fake_devices"]:
            raise pytest.UsageError("--fake-gpu and --fake-devices need --fake-cuda")
        return
    from .machine import Machine

    devices = setting("fake_devices") or str(_DEVICES)
    if not devices.strip().isdecimal() or len(devices) > 9:
        raise pytest.UsageError(f"--fake-devices: expected a whole number, but got {devices!r}")
    machine = Machine(setting("fake_gpu") or _GPU, int(devices), setting("fake_skip_uncomputable"))
    early_config.add_cleanup(machine.close)
    early_config.pluginmanager.register(machine, "fake-cuda")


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
