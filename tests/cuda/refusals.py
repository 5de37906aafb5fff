"""Variants of the tables' samples that CUDA may refuse: across devices, and of very large sizes."""

import math
from dataclasses import replace

import torch

from tests.conformance.outcome import Call
from tests.conformance.twins import Blueprint, leaves, map_leaves

_INT32 = 2**31
_GRID = 2**16  # one more than the blocks that a launch can have in its second or third dimension


def _tensors_of(call):
    return list(dict.fromkeys(leaves(Blueprint, (call.args, call.kwargs))))


def one_elsewhere(cases, flag):
    """Each of the first tensors in turn has this flag of its blueprint set."""
    for case in cases:
        tensors = _tensors_of(case.call)
        for position, tensor in enumerate(tensors[:3] if len(tensors) > 1 else []):
            if not tensor.stays_on_cpu:
                setattr(tensor, flag, True)
                yield f"{case.label} with tensor {position} {flag.replace('_', ' ')}", case.call
                setattr(tensor, flag, False)


def with_and_without_scalars(cases):
    """The first two with several tensors, and the first in which only some have no dimension."""
    several = [case for case in cases if len(_tensors_of(case.call)) > 1]
    mixed = [x for x in several if len({not t.sizes for t in _tensors_of(x.call)}) > 1]
    return list({case.label: case for case in several[:2] + mixed[:1]}.values())


def _resized(call, new_sizes):
    def resize(tensor):
        sizes = tuple(new_sizes(tensor.sizes))
        if sizes == tensor.sizes or tensor.stays_on_cpu:
            return tensor
        dense = torch.empty(sizes, dtype=tensor.memory.dtype, device="meta")
        return replace(
            tensor, memory=dense.flatten(), sizes=sizes, strides=dense.stride(), offset=0
        )

    made = {tensor: resize(tensor) for tensor in _tensors_of(call)}
    return Call(call.function, *map_leaves(Blueprint, made.get, (call.args, call.kwargs)))


def _stretched(call, dim, size):
    """Each tensor that agrees with the largest one in that dimension gets this size there."""
    old = _largest(call).sizes[dim]
    return _resized(
        call, lambda of: [size if (x, i) == (old, dim % len(of)) else x for i, x in enumerate(of)]
    )


def _alone(call, dim, size):
    """The first dimension of each tensor that has the old size gets this one, and the others 1."""
    old = _largest(call).sizes[dim]
    return _resized(
        call, lambda of: [size if x == old not in of[:i] else 1 for i, x in enumerate(of)]
    )


def _largest(call):
    return max(_tensors_of(call), key=lambda tensor: len(tensor.sizes))


def at_the_limits(cases):
    """Of the sample with the most dimensions, the first and the last dimension grow in turn."""
    dense = [x for x in cases if any(t.sizes for t in _tensors_of(x.call))]
    dense = [x for x in dense if all(_largest(x.call).sizes)]
    for case in sorted(dense, key=lambda x: -len(_largest(x.call).sizes))[:1]:
        sizes = _largest(case.call).sizes
        for dim in (0, -1)[: len(sizes)]:
            most = (_INT32 - 1024) * sizes[dim] // math.prod(sizes)
            past = (_INT32 + 8) * sizes[dim] // math.prod(sizes) + 1
            for size in (_GRID, most, past):
                yield (
                    f"{case.label} with {size} in dimension {dim}",
                    _stretched(case.call, dim, size),
                )
            yield f"{case.label} with dimension {dim} alone", _alone(case.call, dim, _INT32 + 8)
