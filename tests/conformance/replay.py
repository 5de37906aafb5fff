"""Replays the samples' ATen calls in a C++ program, where Python's meta kernels cannot help."""

import json
import os
import signal
import subprocess
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import torch

from tests.conformance.modes import Mode
from tests.conformance.outcome import Outcome
from tests.conformance.trace import aten_calls
from tests.conformance.twins import Blueprint, dtype_name, leaves

BUILD = Path(os.environ.get("FAKE_TENSOR_BUILD_DIR", Path(__file__).parents[2] / "build"))
PROGRAM = BUILD / "tests" / "conformance" / "conformance_replay"

# The values that libtorch's enums have in a boxed call.
_ENUMS = {
    torch.strided: 0,
    torch.contiguous_format: 0,
    torch.preserve_format: 1,
    torch.channels_last: 2,
    torch.channels_last_3d: 3,
}


def _encode_tensor(blueprint, numbers):
    return {
        "tensor": numbers.setdefault(id(blueprint), len(numbers)),
        "memory": numbers.setdefault(id(blueprint.memory), len(numbers)),
        "count": blueprint.memory.numel(),
        "dtype": dtype_name(blueprint.memory.dtype),
    } | {name: getattr(blueprint, name) for name in ("sizes", "strides", "offset", "conj", "neg")}


def _encode(value, numbers):
    match value:
        case Blueprint():
            return _encode_tensor(value, numbers)
        case list() | tuple():
            return [_encode(item, numbers) for item in value]
        case float():  # as text, because JSON has no infinity
            return {"real": repr(value)}
        case complex():
            return {"real": repr(value.real), "imaginary": repr(value.imag)}
        case torch.dtype():
            return {"dtype": dtype_name(value)}
        case torch.device():
            return {"device": str(value)}
        case torch.layout() | torch.memory_format():
            return _ENUMS[value]
        case torch.Generator():
            return None
    return value


def encode(call):
    """One line of JSON, as replay.cpp reads it."""
    schema, numbers = call.function._schema, {}
    names = (argument.name for argument in schema.arguments)
    named = dict(zip(names, call.args, strict=False)) | call.kwargs
    arguments = {name: _encode(value, numbers) for name, value in named.items()}
    return json.dumps({"name": schema.name, "overload": schema.overload_name, "with": arguments})


def _is_replayable(call):
    sparse = any(layout != torch.strided for layout in leaves(torch.layout, call.kwargs))
    return not sparse and not leaves(torch.UntypedStorage, call.args)


class WithoutPython(Mode):
    """The mode in that program. Its cache is never emptied, so a flaw in the key shows."""

    name = "replayed without Python"
    knows_values = False

    def __init__(self):
        self._seen = set()

    def parts_of(self, entry, case):
        """A case for each ATen call of the real run that this entry has not made before."""
        for call in filter(_is_replayable, aten_calls(case.call)):
            if (key := (entry.name, encode(call))) not in self._seen:
                self._seen.add(key)
                yield replace(case, label=f"{case.label} {call.function}", call=call)

    @cached_property
    def _process(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen([PROGRAM], text=True, bufsize=1, **pipes)

    def outcomes(self, call, device, *, with_values=False):
        print(encode(call), file=self._process.stdin)
        if answer := self._process.stdout.readline():
            return [Outcome(**outcome) for outcome in json.loads(answer)]
        if (status := self._process.wait()) < 0:
            signal.raise_signal(-status)  # the worker's crashes are the ones that get counted
        raise RuntimeError(f"{PROGRAM} ended with status {status}")
