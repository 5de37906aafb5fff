"""The harness must notice each kind of wrong answer."""

import os
import signal
from types import SimpleNamespace

import pytest
import torch

from tests.conformance.judge import Verdict, judge
from tests.conformance.outcome import Call, observe
from tests.conformance.twins import blueprints
from tests.conformance.workers import Job, run_jobs, under_test


def verdict(real, *fakes, args=None):
    """Judges a stand-in for a mode that runs each of `fakes` where it should run `real`."""
    arguments = blueprints(args or (torch.ones(2, 3, requires_grad=True),))
    outcomes = [observe(Call(fake, arguments, {}), with_values=True) for fake in fakes]
    mode = SimpleNamespace(knows_values=True, outcomes=lambda *_, **__: outcomes)
    call = Call(real, arguments, {})
    case = SimpleNamespace(call=call, device="cpu", only_if_rejected=False, expected=None)
    return judge(mode, case).verdict


def test_the_same_metadata_agrees():
    assert verdict(torch.sin, torch.cos) == Verdict.AGREES


@pytest.mark.parametrize(
    "wrong",
    [
        pytest.param(lambda x: x.sin()[:1], id="sizes"),
        pytest.param(lambda x: x.t().contiguous().t().sin(), id="strides"),
        pytest.param(lambda x: torch.cat([x, x])[2:], id="offset"),
        pytest.param(lambda x: x.double(), id="dtype"),
        pytest.param(lambda x: x.view(2, 3), id="aliasing"),
        pytest.param(lambda x: x.sin().detach(), id="requires_grad"),
        pytest.param(lambda x: (x.sin(), x.sin()), id="result count"),
        pytest.param(lambda x: x.sum().repeat(2, 3), id="gradient strides"),
    ],
)
def test_a_wrong_answer_differs_cold_or_cached(wrong):
    assert verdict(torch.sin, wrong) == Verdict.DIFFERS
    assert verdict(torch.sin, torch.sin, wrong) == Verdict.DIFFERS


def test_errors_must_be_raised_on_both_sides():
    assert verdict(lambda x: x @ x, torch.sin) == Verdict.ACCEPTS
    assert verdict(torch.sin, lambda x: x @ x) == Verdict.RAISES
    assert verdict(lambda x: x @ x, lambda x: x @ x) == Verdict.AGREES


def test_a_rejection_that_depends_on_values_is_skipped():
    args = (torch.ones(3), torch.tensor([7]))
    assert verdict(torch.take, lambda x, index: x[:1] * 2, args=args) == Verdict.SKIPPED


def test_only_a_crash_of_the_code_under_test_is_counted_and_the_run_goes_on():
    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    jobs = [Job("a", lambda: 1), Job("b", under_test()(die)), Job("c", die), Job("d", lambda: 4)]
    found = run_jobs([None], lambda _: jobs, lambda name, cause: f"{name} {cause}")
    assert list(found) == [1, "b SIGKILL", 4]
