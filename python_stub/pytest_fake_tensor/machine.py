"""What `--fake-cuda` adds to a run: the machine, and the count of tests that it cannot compute."""

import re
from collections.abc import Generator
from typing import Any

import pytest
import torch

import fake_tensor
from fake_tensor import _C
from fake_tensor._core import errors
from fake_tensor._cuda.graphs import ending_captures

_PROPERTY = "needs a real GPU"
# As a traceback of another process ends.
_OUR_ERROR = re.compile(r"fake_tensor\.(?:UnknownValue|UnsupportedOperator)Error: (.*)")


class Machine:
    def __init__(self, gpu: str, devices: int, skips: bool) -> None:
        try:
            self._mode = fake_tensor.FakeTensorMode(
                gpu=gpu, devices=devices, memory_limit="gpu", compute_values=True
            )
        except ValueError as error:
            raise pytest.UsageError(f"--fake-cuda: {error}") from None
        self._skips = skips
        self._causes: dict[str, str] = {}
        self._mode.__enter__()

    def close(self) -> None:
        self._mode.__exit__()

    def pytest_report_header(self) -> str:
        return f"fake-cuda: {self._mode.devices} x {self._mode.gpu.name}, computed on the CPU"

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, Any, Any]:
        """What one test leaves running must not be the next one's race."""
        errors.not_computed.clear()
        with ending_captures():
            result = yield
        for device in range(self._mode.devices) if _C.is_faking() else ():
            torch.cuda.synchronize(device)
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """A test that catches our error, or expects a failure, has not made its check."""
        report = yield
        elsewhere = _OUR_ERROR.findall(report.longreprtext) if report.failed else []
        causes, errors.not_computed[:] = [*errors.not_computed, *elsewhere], []
        if not causes or (report.skipped and not hasattr(report, "wasxfail")):
            return report
        cause = " ".join(causes[0].split())
        report.user_properties.append((_PROPERTY, cause))
        vars(report).pop("wasxfail", None)
        if self._skips:
            file, line, _ = report.location
            report.outcome, report.longrepr = (
                "skipped",
                (file, (line or 0) + 1, f"{_PROPERTY}: {cause}"),
            )
        elif not report.failed:
            report.outcome, report.longrepr = "failed", f"The test caught this error: {cause}"
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if cause := dict(report.user_properties).get(_PROPERTY):
            self._causes[report.nodeid] = str(cause)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._causes:
            return
        reports = (x for kind in ("failed", "error") for x in terminalreporter.stats.get(kind, ()))
        own = len({each.nodeid for each in reports} - self._causes.keys())
        terminalreporter.section(
            f"fake-cuda: {len(self._causes)} could not be computed, {own} failed by themselves"
        )
        for test, cause in self._causes.items():
            terminalreporter.line(f"{test}: {cause}")
        if not self._skips:
            terminalreporter.line("--fake-skip-uncomputable skips these tests.")
