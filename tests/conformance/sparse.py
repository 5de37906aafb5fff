"""OpInfo's sparse samples on fake cpu and cuda, against the real CPU: layouts, indices and values.

python -m tests.conformance.sparse [the most samples of each operator and layout]
"""

import itertools
import sys
import unittest
import warnings
from collections import Counter

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import fake_tensor

LAYOUTS = [getattr(torch, f"sparse_{name}") for name in ("coo", "csr", "csc", "bsr", "bsc")]


def from_dense(info, layout):
    """As PyTorch's own tests of the operators that have no sparse samples."""
    for sample in info.sample_inputs("cpu", torch.float32):
        if (
            isinstance(sample.input, torch.Tensor)
            and sample.input.dim() == 2
            and sample.input.numel()
        ):
            blocks = (1, 1) if layout in (torch.sparse_bsr, torch.sparse_bsc) else None
            sample.input = sample.input.to_sparse(layout=layout, blocksize=blocks)
            yield sample


def samples(limit=None):
    for info, layout in itertools.product(op_db, LAYOUTS):
        if info.supports_sparse_layout(layout) and torch.float32 in info.dtypes:
            torch.manual_seed(0)
            try:
                found = list(
                    itertools.islice(info.sample_inputs_sparse(layout, "cpu", torch.float32), limit)
                )
            except (NotImplementedError, unittest.SkipTest):
                found = list(itertools.islice(from_dense(info, layout), limit))
            yield from ((info, layout, sample) for sample in found)


def outcome(info, sample, change):
    arguments = sample.input, sample.args, sample.kwargs
    try:
        first, rest, options = pytree.tree_map_only(torch.Tensor, change, arguments)
        return info.op(first, *rest, **options)
    except Exception as error:
        return error


def judge(info, sample, device):
    expected = outcome(info, sample, torch.clone)
    with fake_tensor.FakeTensorMode():
        found = outcome(info, sample, lambda tensor: tensor.to(device, copy=True))
    if isinstance(found, fake_tensor.Error):
        return "typed error"
    if isinstance(expected, Exception) or isinstance(found, Exception):
        return "agrees" if type(found) is type(expected) else f"differs: {found!r:.100}"
    for ours, theirs in zip(pytree.tree_leaves(found), pytree.tree_leaves(expected), strict=True):
        facts = [(x.shape, x.dtype, x.layout) for x in (ours, theirs)]
        if facts[0] != facts[1] or not fake_tensor.is_fake(ours):
            return f"differs: {facts}"
        if not info.name.startswith(("empty", "rand")):
            try:
                torch.testing.assert_close(fake_tensor.materialize(ours), theirs, equal_nan=True)
            except fake_tensor.UnknownValueError:
                return "agrees, with unknown values"
            except AssertionError as error:
                return f"differs: {error!r:.100}"
    return "agrees"


def verdicts(device, limit=None):
    """How often each operator, layout and verdict came up."""
    with warnings.catch_warnings(action="ignore"):
        return Counter(
            (x.full_name, layout, judge(x, one, device)) for x, layout, one in samples(limit)
        )


if __name__ == "__main__":
    for device in ("cpu", "cuda"):
        counts = verdicts(device, *map(int, sys.argv[1:]))
        agreeing = sum(times for key, times in counts.items() if key[2].startswith("agrees"))
        print(f"Sparse samples on {device}: {agreeing} of {counts.total()} agree")
        for key, times in counts.items():
            if key[2] != "agrees":
                print(f"  {times} x", *key)
        if agreeing < 0.95 * counts.total() or any(key[2].startswith("differs") for key in counts):
            sys.exit(1)
