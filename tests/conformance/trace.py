"""The ATen calls that a real run makes."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.conformance.outcome import Call, observe
from tests.conformance.twins import Blueprint, blueprints, leaves


class PassThrough(TorchDispatchMode):
    """Under any dispatch mode, libtorch's composite code takes the paths it takes for fakes."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args, **(kwargs or {}))


class _Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = leaves(torch.Tensor, (args, kwargs))
        if func.namespace == "aten" and all(map(_is_plain, tensors)):
            arguments = blueprints((args, kwargs), grad=False)
            copies = {}
            for blueprint in set(leaves(Blueprint, arguments)):  # the call may resize or overwrite
                memory = blueprint.memory
                blueprint.memory = copies.setdefault(id(memory), (memory, memory.clone()))[1]
            self.calls.append(Call(func, *arguments))
        return func(*args, **kwargs)


def _is_plain(tensor):
    dense = tensor.layout == torch.strided and not tensor.is_nested
    return dense and tensor.is_cpu and not tensor._is_zerotensor()


def aten_calls(call):
    """The calls on dense tensors, forward and backward, that `call` makes below autograd."""
    recorder = _Recorder()
    observe(call, with_values=True, around=recorder)
    return recorder.calls
