"""A repeated call skips the interposer, and must still do all that the first one did."""

import contextlib
import random
import sys

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import fake_tensor as pytorchs

import fake_tensor
from fake_tensor import FakeTensorMode, RealTensorError, UnknownValueError

CALLS = {
    "add": lambda x, y: x + y,
    "number": lambda x, y: y * 2,
    "in place": lambda x, y: x.add_(y),
    "view": lambda x, y: y.t(),
    "reshape": lambda x, y: y.view(2, -1),
    "copy": lambda x, y: x.copy_(y),
    "cast": lambda x, y: y.half(),
    "filled": lambda x, y: torch.ones(4, 4, device="cuda"),
    "list": lambda x, y: torch.cat([x, y]),
    "empty": lambda x, y: torch.empty(4, 4, device="cuda"),
    "tuple": lambda x, y: torch.native_layer_norm(x, [4], y[0], None, 1e-5)[2],
    "composite": lambda x, y: F.linear(x, y, y[0]),
}
SOURCES = {
    "known": lambda: torch.arange(16.0, device="cuda").view(4, 4),
    "random": lambda: torch.randn(4, 4, device="cuda"),
    "uninitialized": lambda: torch.empty(4, 4, device="cuda"),
}


def effects(call, x, y):
    """The result's values or the reason why it has none, and what the memory ledger saw."""
    with FakeTensorMode():
        result = call(SOURCES[x](), SOURCES[y]())
        try:
            values = result.tolist()
        except UnknownValueError as error:
            values = str(error)
        return values, result._version, torch.cuda.memory_stats()


@pytest.mark.parametrize("name", CALLS)
def test_values_reasons_and_memory_do_not_depend_on_the_cache(name):
    pairs = [(x, y) for x in SOURCES for y in SOURCES]
    cold = []
    for pair in pairs:
        fake_tensor._C.clear_cache()
        cold.append(effects(CALLS[name], *pair))
    assert [effects(CALLS[name], *pair) for pair in pairs] == cold


def outcome(make_view, base, *arguments):
    try:
        view = make_view(base, *arguments)
    except RuntimeError:
        return "refused"
    shares = view.untyped_storage()._cdata == base.untyped_storage()._cdata
    layout = view.shape, view.stride(), view.storage_offset(), view.is_contiguous()
    return layout, view.is_conj(), view._version, shares


def test_as_strided_gives_and_refuses_what_the_real_one_does():
    rng = random.Random(0)
    numbers = [-1, 0, 1, 1, 2, 2, 3, 5, 2**62]
    cases = []
    for _ in range(2000):
        rank = rng.randrange(4)
        sizes = rng.choices(numbers, k=rank)
        strides = rng.choices(numbers, k=rank + (rng.random() < 0.05))
        cases.append((sizes, strides, rng.choice([None, *numbers])))

    def results(device):
        base = torch.empty(12, dtype=torch.complex64, device=device).zero_()[2:].conj()
        return [outcome(torch.as_strided, base, *case) for case in cases]

    real = results("cpu")
    assert 200 < real.count("refused") < 1800
    with FakeTensorMode():
        assert results("cuda") == real


@pytest.mark.parametrize("view", [torch.ops.aten.view, torch.ops.aten._unsafe_view])
def test_view_gives_and_refuses_what_the_real_one_does(view):
    rng = random.Random(0)
    cases = []
    for _ in range(2000):
        rank = rng.randrange(4)
        layout = rng.choices([0, 1, 2, 2, 4], k=rank), rng.choices([0, 1, 2, 4, 8], k=rank)
        cases.append((layout, rng.choices([-2, -1, -1, -1, 0, 1, 2, 2, 4], k=rng.randrange(4))))

    def results(device):
        base = torch.empty(80, dtype=torch.complex64, device=device).conj()
        return [outcome(view, base.as_strided(*layout, 2), sizes) for layout, sizes in cases]

    real = results("cpu")
    assert 200 < real.count("refused") < 1800
    with FakeTensorMode():
        assert results("cuda") == real


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("source", SOURCES)
def test_a_call_leaves_its_arguments_with_the_references_they_had(name, source):
    with FakeTensorMode():
        x, y, misfit = SOURCES[source](), SOURCES[source](), SOURCES[source]().view(1, 2, 8, 1)

        def references():
            return [(each._use_count(), sys.getrefcount(each)) for each in (x, y, misfit)]

        before = references()
        fake_tensor._C.clear_cache()
        for _ in range(2):
            CALLS[name](x, y)
            with contextlib.suppress(RuntimeError):
                CALLS[name](x, misfit)
        assert references() == before


def test_cuda_means_the_device_that_is_current_now():
    with FakeTensorMode():
        for index in (0, 3, 0, 3):
            with torch.cuda.device(index):
                assert torch.empty(2, device="cuda").device.index == index


def test_a_smaller_machine_refuses_what_a_larger_one_allowed():
    with FakeTensorMode(devices=8):
        torch.empty(2, device="cuda:5")
    with FakeTensorMode(devices=2), pytest.raises(RuntimeError, match="invalid device ordinal"):
        torch.empty(2, device="cuda:5")


def test_pinning_and_overlap_are_checked_every_time():
    with FakeTensorMode():
        x, y = torch.randn(8, device="cuda"), torch.randn(8, device="cuda")
        for _ in range(2):
            assert torch.empty(2, 2, pin_memory=True).is_pinned()
            assert x.to("cpu", non_blocking=True).is_pinned() and not x.cpu().is_pinned()
            x[1:].add_(y[:-1])
            with pytest.raises(RuntimeError, match="single memory location"):
                x[1:].add_(x[:-1])


def test_a_real_parameter_gets_no_gradient_from_a_repeated_backward():
    real = torch.ones(3, requires_grad=True)
    with FakeTensorMode():
        (torch.ones(3, requires_grad=True) * torch.empty(3)).sum().backward()
        with pytest.raises(RealTensorError):
            (real * torch.empty(3)).sum().backward()
    assert real.grad is None


@pytest.mark.skipif(not hasattr(pytorchs, "CppFakeTensorMode"), reason="new in torch 2.16")
def test_pytorchs_cpp_mode_on_top_keeps_its_calls():
    with FakeTensorMode():
        assert fake_tensor.is_fake(torch.empty(2, 2))
        with pytorchs.CppFakeTensorMode():
            assert not fake_tensor.is_fake(torch.empty(2, 2))
