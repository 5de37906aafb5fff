"""One-line example calls for shape rules.

    from tests.meta_kernels.examples import T, agrees, aten, cuda_gives, cuda_rejects, rejects, run

    test_examples = run(
        agrees(aten.mm, T(2, 3), T(3, 4)),
        agrees(aten.relu, T(2, 3, 4, 5, order="channels_last", grad=True)),
        agrees(aten.index_select, T(5, 2), 0, T(3, dtype=torch.int64)),
        rejects("cannot be multiplied", aten.mm, T(2, 3), T(4, 5)),
        cuda_gives([T(3), T(0)], aten.log_sigmoid_forward, T(3)),
        cuda_rejects("not implemented for 'Long'", aten.mm, *[T(2, 2, dtype=torch.int64)] * 2),
    )

Any callable will do for the operator. Each example runs cold and again from the cache. The values
of a `T` are unknown to the mode; a real tensor among the arguments makes all values known.
"""

import re
from dataclasses import dataclass
from functools import partial

import pytest
import torch

from tests.conformance.modes import Ours
from tests.conformance.outcome import Call, difference, observe
from tests.conformance.twins import Blueprint, blueprints, dtype_name, leaves, map_leaves

aten = torch.ops.aten
# tests/cuda runs these on CUDA's own code too, so that they do not only repeat what a rule assumes.
ON_CUDA = []


class T:
    """A tensor by its metadata.

    `order` is "channels_last", "reversed", or the dimensions from outermost to innermost. For the
    real run it holds `fill` (by default 0.5, which integers take as 0). `cpu` keeps it on the CPU
    in a CUDA example, and `grad` makes the example compare gradients too.
    """

    def __init__(
        self, *sizes, dtype=torch.float32, strides=None, order=None, fill=0.5, grad=False, cpu=False
    ):
        dims = list(range(len(sizes)))
        named = {None: dims, "reversed": dims[::-1], "channels_last": [0, *dims[2:], 1]}
        if strides is None:
            order = order if isinstance(order, (list, tuple)) else named[order]
            strides = torch.empty_permuted(sizes, order, device="meta").stride()
        self.sizes, self.strides, self.dtype = sizes, tuple(strides), dtype
        self.fill, self.grad, self.cpu = fill, grad, cpu

    def blueprint(self, *, with_values):
        shape = torch.empty_strided(self.sizes, self.strides, dtype=self.dtype, device="meta")
        count = shape.untyped_storage().nbytes() // self.dtype.itemsize
        memory = torch.empty(count, dtype=self.dtype, device="cpu" if with_values else "meta")
        if with_values:
            memory.fill_(self.fill)
        return Blueprint(memory, self.sizes, self.strides, 0, False, False, self.grad, self.cpu)

    def facts(self):
        return {
            "sizes": list(self.sizes),
            "dtype": dtype_name(self.dtype),
            "device": "cpu" if self.cpu else "cuda",
            "strides": list(self.strides),
        }


@dataclass
class Example:
    function: object
    args: tuple
    kwargs: dict
    device: str

    def __post_init__(self):
        self.known = bool(leaves(torch.Tensor, (self.args, self.kwargs)))

    def call(self, with_values=False):
        make = partial(T.blueprint, with_values=with_values or self.known or self.device == "cpu")
        return Call(self.function, *map_leaves(T, make, blueprints((self.args, self.kwargs))))

    def real(self):
        return observe(self.call(), with_values=True)

    def fakes(self):
        return Ours().outcomes(self.call(), self.device, with_values=self.known)


def _param(check, function, args, kwargs, device):
    name = getattr(function, "__name__", "call")
    return pytest.param(check, Example(function, args, kwargs, device), id=f"{name}-{device}")


def _assert_raised(pattern, outcome, who):
    assert outcome.failed_in and re.search(pattern, outcome.error), f"{who} {outcome}"


def agrees(function, /, *args, **kwargs):
    """The real CPU operator accepts the call, and fake cpu gives the same metadata and aliasing."""

    def check(example):
        real = example.real()
        assert not real.failed_in, f"real {real}"
        for fake in example.fakes():
            found = difference(real, fake)
            assert found is None, found

    return _param(check, function, args, kwargs, "cpu")


def rejects(pattern, function, /, *args, **kwargs):
    """The real CPU operator and fake cpu both raise an error that matches the regex."""

    def check(example):
        _assert_raised(pattern, example.real(), "real")
        for fake in example.fakes():
            _assert_raised(pattern, fake, "fake")

    return _param(check, function, args, kwargs, "cpu")


def cuda_gives(expected, function, /, *args, **kwargs):
    """Fake cuda gives `expected`: a `T`, or a flat list with one for each result.

    In the list, None stands for an undefined tensor and `...` for a result that is not checked.
    """
    expected = expected if isinstance(expected, (list, tuple)) else [expected]

    def check(example):
        for fake in example.fakes():
            assert not fake.failed_in, f"fake {fake}"
            outputs = [facts for name, facts in fake.facts.items() if name.startswith("output")]
            for i, (want, facts) in enumerate(zip(expected, outputs, strict=True)):
                if want is not ...:
                    want = {"type": "NoneType"} if want is None else want.facts()
                    found = {fact: facts.get(fact) for fact in want}
                    assert found == want, f"output {i}: expected {want}, got {found}"

    return _param(check, function, args, kwargs, "cuda")


def cuda_rejects(pattern, function, /, *args, **kwargs):
    """Fake cuda raises an error that matches the regex."""

    def check(example):
        for fake in example.fakes():
            _assert_raised(pattern, fake, "fake")

    return _param(check, function, args, kwargs, "cuda")


def run(*examples):
    """A pytest function with one case for each example."""
    ON_CUDA.extend(each.values[1] for each in examples if each.values[1].device == "cuda")

    @pytest.mark.parametrize(("check", "example"), examples)
    def test(check, example):
        check(example)

    return test
