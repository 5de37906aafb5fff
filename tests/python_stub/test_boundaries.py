"""No state leaks out of a mode or between modes, and nothing ends a mode behind its back."""

import contextlib
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from fake_tensor import FakeTensorMode, infer_outputs, is_fake, materialize, suspended


def test_autocasts_cache_stays_on_its_side():
    layer, x = nn.Linear(4, 4), torch.randn(2, 4)
    with torch.autocast("cpu"):
        with FakeTensorMode():
            layer(x)
            with suspended():
                assert not is_fake(layer(x))
            layer(x)
        assert not is_fake(layer(x))


def test_a_write_to_a_mirrored_storage_stays_in_its_mode():
    real = torch.zeros(4)
    with FakeTensorMode():
        kept = torch.empty(0).set_(real.untyped_storage()).fill_(7)
    with FakeTensorMode():
        assert torch.empty(0).set_(real.untyped_storage()).tolist() == [0] * 4
    assert kept.tolist() == [7] * 4


def holds_a_mode():
    with FakeTensorMode():
        yield is_fake(torch.ones(1))
        yield is_fake(torch.ones(1, device="cuda"))


def assert_no_mode():
    assert not is_fake(torch.ones(1))
    if not torch.cuda.is_available():
        with pytest.raises((RuntimeError, AssertionError)):
            torch.ones(1, device="cuda")


@pytest.mark.parametrize("guard", [torch.inference_mode, torch.no_grad])
def test_a_generator_under_a_guard_keeps_its_mode_and_ends_it(guard):
    assert list(guard()(holds_a_mode)()) == [True, True]
    assert_no_mode()


def test_a_generator_that_another_thread_closes_ends_its_mode():
    def start_and_abandon():
        next(generator := holds_a_mode())
        with ThreadPoolExecutor(1) as pool:
            pool.submit(generator.close).result()
        assert_no_mode()
        assert list(holds_a_mode()) == [True, True]

    with ThreadPoolExecutor(1) as pool:
        pool.submit(start_and_abandon).result()


def draws_in_turns(mode):
    def draw():
        return torch.rand(3).tolist()

    torch.manual_seed(1)
    outer = mode()
    with outer:
        numbers = [draw()]
        with mode():
            numbers += [draw(), nn.functional.rrelu(-torch.ones(4), training=True).tolist()]
        infer_outputs(lambda: torch.rand(5))
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(5)
            numbers += [draw(), torch.initial_seed()]
        numbers += [draw(), torch.initial_seed()]
    with outer:
        numbers += [draw()]
    with mode():
        numbers += [draw()]
    numbers += [torch.initial_seed()]
    torch.manual_seed(1)
    numbers += [draw()]
    with outer:
        return [*numbers, draw()]


def test_seeded_draws_equal_a_real_runs_across_modes():
    assert draws_in_turns(FakeTensorMode) == draws_in_turns(contextlib.nullcontext)


def test_fork_rng_leaves_the_real_generator_as_it_was():
    torch.manual_seed(1)
    torch.rand(3)
    before = torch.get_rng_state()
    with FakeTensorMode(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(5)
    assert torch.equal(torch.get_rng_state(), before)


@contextlib.contextmanager
def value_whose_kernel_calls(callback):
    with torch.library._scoped_library("boundaries", "FRAGMENT") as library:
        library.define("wait(Tensor x) -> Tensor")
        library.impl("wait", lambda x: (callback(), x + 1)[1], "CPU")
        library.impl("wait", torch.empty_like, "Meta")
        with FakeTensorMode():
            pair = torch.ops.boundaries.wait(torch.ones(1).cuda()), torch.ones(2**21).cumsum(0)[-1]
        yield pair


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_can_read_while_its_parent_computes():
    torch.ones(2**21).sum()  # starts the threads that a child lacks
    started, done = threading.Event(), threading.Event()
    with value_whose_kernel_calls(lambda: (started.set(), done.wait())) as (slow, other):
        (thread := threading.Thread(target=materialize, args=(slow,))).start()
        started.wait()
        if not (child := os.fork()):
            signal.alarm(60)
            os._exit(other.item() != 2**21)
        status = os.waitpid(child, 0)[1]
        done.set()
        thread.join()
    assert status == 0


def test_a_signal_handler_can_read_while_its_thread_computes():
    seen = []
    with value_whose_kernel_calls(lambda: signal.raise_signal(signal.SIGUSR1)) as (slow, other):
        before = signal.signal(signal.SIGUSR1, lambda *_: seen.append(other.item()))
        try:
            assert (slow.item(), seen) == (2, [2**21])
        finally:
            signal.signal(signal.SIGUSR1, before)
