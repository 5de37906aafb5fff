"""Operators whose output size depends on values: exact if known, else an error or a bound."""

import pytest
import torch

from fake_tensor import FakeTensorMode
from tests.meta_kernels.examples import T, agrees, aten, cuda_gives, rejects, run

MASK = torch.tensor([True, False, True, True])
LABELS = torch.tensor([[3, 1, 1], [3, 1, 1], [0, 2, 2]])
FLAGS = [(False, False), (True, False), (False, True), (True, True)]

test_known_values = run(
    agrees(aten._unique, LABELS, True, True),
    *(agrees(aten._unique2, LABELS, True, *flags) for flags in FLAGS),
    *(agrees(aten.unique_dim, LABELS, 1, True, *flags) for flags in FLAGS),
    *(agrees(aten.unique_consecutive, LABELS, *flags) for flags in FLAGS),
    *(agrees(aten.unique_consecutive, LABELS[0], *flags, 0) for flags in FLAGS),
    agrees(aten.unique_dim_consecutive, LABELS, 0),
    agrees(aten.index, T(4, 5), [MASK, LABELS[0]]),
    rejects("cannot be broadcast to indexing result", aten.index_put, T(4), [MASK], T(2)),
    rejects("number of ones in mask", aten.masked_scatter, T(4), MASK, T(2)),
    rejects("non-negative", aten.bincount, torch.tensor([-1])),
    rejects("can not be negative", aten.repeat_interleave, torch.tensor([2, -1])),
    cuda_gives(T(3, 2, dtype=torch.int64, order="reversed"), aten.nonzero_static, T(4, 4), size=3),
)


def unknown(*sizes, dtype=torch.float32):
    return torch.empty(sizes, dtype=dtype, device="cuda")


def put(tensor, index, values):
    tensor[index] = values
    return tensor


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda: unknown(4, 5)[MASK.cuda()], (3, 5)),
        (lambda: unknown(2, 4).masked_select(MASK.cuda()), (6,)),
        (lambda: LABELS[0].cuda().bincount(unknown(3)), (4,)),
        (lambda: unknown(3, 2).repeat_interleave(LABELS[0].cuda(), dim=0), (5, 2)),
        (lambda: unknown(3).repeat_interleave(unknown(3, dtype=torch.int64), output_size=7), (7,)),
        (lambda: unknown(4, 5)[unknown(4, dtype=torch.bool), unknown(3, dtype=torch.int64)], (3,)),
        (lambda: put(unknown(4, 5), unknown(4, dtype=torch.bool), unknown(2, 5)), (4, 5)),
        (lambda: unknown(4).masked_scatter(unknown(4, dtype=torch.bool), unknown(2)), (4,)),
        (lambda: torch.nn.functional.one_hot(unknown(3, dtype=torch.int64), 5), (3, 5)),
    ],
)
def test_only_the_values_that_decide_the_size_must_be_known(function, shape):
    with FakeTensorMode():
        assert function().shape == shape


@pytest.mark.parametrize(
    ("name", "function", "bound"),
    [
        ("nonzero", lambda: unknown(4, 5).nonzero(), (20, 2)),
        ("index", lambda: unknown(4, 5)[unknown(4, dtype=torch.bool)], (4, 5)),
        ("masked_select", lambda: unknown(2, 4).masked_select(unknown(4, dtype=torch.bool)), (8,)),
        ("unique", lambda: unknown(4, 5).unique(), (20,)),
        ("unique_dim", lambda: unknown(4, 5).unique(dim=1), (4, 5)),
        ("bincount", lambda: unknown(9, dtype=torch.int64).bincount(minlength=6), (6,)),
    ],
)
def test_an_unknown_size_is_an_error_unless_it_may_be_assumed(name, function, bound):
    with FakeTensorMode(), pytest.raises(RuntimeError, match=name):
        function()
    with FakeTensorMode(unknown_values="assume"):
        assert function().shape == bound
