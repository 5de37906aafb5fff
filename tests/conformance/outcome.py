"""Runs one call, notes everything about its results but their values, and compares such notes."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch.nn.utils.rnn import PackedSequence

from tests.conformance.twins import dtype_name, leaves, twins

_NOTHING = contextlib.nullcontext()


@dataclass
class Call:
    function: Callable
    args: tuple  # with blueprints in place of tensors
    kwargs: dict

    def arguments(self):
        texts = [*map(repr, self.args), *(f"{key}={item!r}" for key, item in self.kwargs.items())]
        return " ".join(", ".join(texts).split())


@dataclass
class Outcome:
    facts: dict = field(default_factory=dict)  # {"output 0": {"sizes": [2, 3], ...}, ...}
    failed_in: str | None = None  # "forward" or "backward"
    error: str = ""
    error_type: str = ""

    def __str__(self):
        if not self.failed_in:
            return "accepts"
        return (
            f"{self.failed_in} raises {self.error_type}: {self.error.partition(chr(10))[0][:200]}"
        )


class _Notes:
    def __init__(self, is_expected_kind):
        self.facts = {}
        self._is_expected_kind = is_expected_kind
        self._owners = {}

    def claim(self, name, tensor):
        """The name of the first tensor seen on this one's storage."""
        return self._owners.setdefault(torch._C._storage_address(tensor), name)

    def add(self, name, value):
        self.facts[name] = self._describe(name, value)

    def _describe(self, name, value):
        if not isinstance(value, torch.Tensor):
            return {"type": type(value).__name__}
        if value.layout != torch.strided or value.is_nested:
            return {"type": "not dense"}
        return {
            "type": "tensor" if self._is_expected_kind(value) else "real tensor",
            "sizes": list(value.shape),
            "dtype": dtype_name(value.dtype),
            "device": value.device.type,
            "requires_grad": value.requires_grad,
            "storage": self.claim(name, value),
            "conj": value.is_conj(),
            "neg": value.is_neg(),
            "offset": value.storage_offset(),
            "strides": list(value.stride()),
        }


def flatten(result):
    if isinstance(result, PackedSequence):
        return [result.data]
    if isinstance(result, (list, tuple)):
        return [leaf for item in result for leaf in flatten(item)]
    return [result]


def _backward(inputs, outputs, notes, with_values):
    inputs = {i: tensor for i, tensor in enumerate(inputs) if tensor.requires_grad}
    outputs = [t for t in outputs if isinstance(t, torch.Tensor) and t.requires_grad]
    if not inputs or not outputs:
        return
    make = torch.ones if with_values else torch.empty
    seeds = [make(t.shape, dtype=t.dtype, device=t.device) for t in outputs]
    for i, seed in enumerate(seeds):
        notes.claim(f"gradient of output {i}", seed)
    gradients = torch.autograd.grad(outputs, list(inputs.values()), seeds, allow_unused=True)
    for i, gradient in zip(inputs, gradients, strict=True):
        notes.add(f"gradient of input {i}", gradient)


def observe(
    call, device="cpu", *, with_values, is_expected_kind=lambda tensor: True, around=_NOTHING
):
    """Runs `call` on new twins, and then its backward if there is one, each `with around`."""
    notes, stage = _Notes(is_expected_kind), "set-up"
    try:
        args, kwargs = twins((call.args, call.kwargs), device, with_values=with_values)
        if "device" in kwargs:
            kwargs["device"] = device
        inputs = leaves(torch.Tensor, (args, kwargs))
        for i, tensor in enumerate(inputs):
            notes.claim(f"input {i}", tensor)
        stage = "forward"
        with around:
            outputs = flatten(call.function(*args, **kwargs))
        for i, output in enumerate(outputs):
            notes.add(f"output {i}", output)
            notes.facts[f"output {i}"]["is an input"] = any(output is t for t in inputs)
        for i, tensor in enumerate(inputs):
            if tensor._version:
                notes.add(f"input {i}", tensor)
        stage = "backward"
        with around:
            _backward(inputs, outputs, notes, with_values)
    except Exception as error:
        return Outcome(notes.facts, stage, str(error), type(error).__name__)
    return Outcome(notes.facts)


def difference(real, fake, only=None):
    """The first way in which two outcomes differ, or None. `only` limits the facts compared."""
    for name, expected in real.facts.items():
        found = fake.facts.get(name)
        for fact in expected if found else ():
            if (only is None or fact in only) and expected[fact] != found.get(fact):
                return f"{name} {fact}: real {expected[fact]}, fake {found.get(fact)}"
    if real.failed_in != fake.failed_in:
        return f"real {real}; fake {fake}"
    # A write that changes no metadata is noted only where autograd counted it.
    names = [[name for name in o.facts if not name.startswith("input")] for o in (real, fake)]
    return None if names[0] in ([], names[1]) else f"real gives {names[0]}, fake {names[1]}"
