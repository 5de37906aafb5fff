"""Dry runs of the operators that take functions."""

import copy
import dataclasses
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch._higher_order_ops import associative_scan, scan, while_loop
from torch._higher_order_ops import map as map_rows
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import checkpoint

from fake_tensor import FakeTensorMode, TensorSpec, UnknownValueError, infer_outputs

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")


class Model(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.first, self.second, self.body = nn.Linear(4, 4), nn.Linear(4, 4), body

    def forward(self, x):
        return self.body(self, x)


def branch(m, x):
    return torch.cond(x.sum() > 0, lambda t: (m.first(t), t.t() + 1), other_branch(m), (x,))


def other_branch(m):
    return lambda t: (m.second(t), t.t() - 1)


def loop(m, x):
    def step(i, state):
        return i + 1, {"h": m.first(state["h"])}

    start = (x.sum().long() * 0, {"h": x})
    return while_loop(lambda i, state: i < 3, step, start)


def loop_with_branch(m, x):
    def step(i, t):
        return i + 1, torch.cond(t.sum() > 0, m.first, m.second, (t,))

    return while_loop(lambda i, t: i < 2, step, (x.new_zeros(()), x))


def mapped(m, x):
    return map_rows(lambda row, scale: {"y": m.first(row) * scale}, x, x[0, 0].clone())


def scanned(m, x):
    def step(state, row):
        h = m.first(state["h"] + row)
        return {"h": h}, (h.sum(), h[:2] * 2)

    return scan(step, {"h": x.new_zeros(4)}, x, reverse=True)


def prefix_sums(m, x):
    y = m.first(x)
    return associative_scan(lambda a, b: (a[0] + b[0], a[1] * b[1]), (y, y + 1), 0)


def recomputed(m, x):
    y = checkpoint(m.first, x, use_reentrant=False)
    return torch.autograd.grad(checkpoint(m.second, y, use_reentrant=False).sum(), y)


def recomputed_reentrantly(m, x):
    return checkpoint(m.second, m.first(x), use_reentrant=True)


def gradient_of_branch(m, x):
    y = m.first(x)
    return torch.autograd.grad(torch.cond(y.sum() > 0, torch.sin, torch.cos, (y,)).sum(), y)


def branch_for_each_row(m, x):
    return torch.vmap(lambda row: torch.cond(row.sum() > 0, torch.sin, torch.cos, (row,)))(x)


def specs_on(device, tree):
    return pytree.tree_map_only(
        torch.Tensor, lambda x: dataclasses.replace(TensorSpec.of(x), device=device), tree
    )


@pytest.mark.parametrize(
    "body",
    [
        branch,
        loop,
        loop_with_branch,
        mapped,
        scanned,
        prefix_sums,
        recomputed,
        recomputed_reentrantly,
        gradient_of_branch,
        branch_for_each_row,
    ],
)
def test_gives_what_the_real_call_gives(body):
    model, x = Model(body), torch.randn(3, 4)
    real, meta = model(x), copy.deepcopy(model).to("meta")
    assert infer_outputs(model, x) == specs_on("cpu", real)
    assert infer_outputs(model, TensorSpec.of(x)) == specs_on("cpu", real)
    assert infer_outputs(meta, x) == specs_on("cpu", real)
    assert infer_outputs(meta, x.to("meta")) == specs_on("meta", real)
    with FakeTensorMode():
        assert infer_outputs(model, x) == specs_on("cpu", real)
        fake = torch.randn(3, 4, device="cuda")
        assert infer_outputs(model.cuda(), fake) == specs_on("cuda:0", real)
    assert infer_outputs(model, fake) == specs_on("cuda:0", real)


@pytest.mark.parametrize("body", [branch, loop, mapped, scanned])
def test_an_exported_program_gives_the_same(body):
    model, x = Model(body), torch.randn(3, 4)
    exported = torch.export.export(model, (x,)).module()
    assert infer_outputs(exported, x.to("meta")) == infer_outputs(model, x)


def test_sizes_that_hang_on_the_condition_need_its_value():
    def halve(x):
        return torch.cond(x.sum() > 0, lambda t: t[:2] + 1, lambda t: t + 1, (x,))

    assert infer_outputs(halve, torch.ones(4)).shape == (2,)
    assert infer_outputs(halve, -torch.ones(4)).shape == (4,)
    with pytest.raises(UnknownValueError, match="torch.cond: the condition is unknown"):
        infer_outputs(halve, torch.ones(4, device="meta"))


@pytest.mark.parametrize(
    "choose",
    [
        lambda x, n: torch.cond(x > 0, lambda t: t + 1, lambda t: t + 2, (n,)),
        lambda x, n: while_loop(lambda i: i < x, lambda i: (i + 1,), (n,))[0],
    ],
)
def test_an_unknown_condition_gives_unknown_values(choose):
    def sized(x):
        return torch.ones(int(choose(x, torch.tensor(2))))

    assert infer_outputs(sized, torch.tensor(3)).shape == (3,)
    with pytest.raises(UnknownValueError):
        infer_outputs(sized, torch.tensor(3, device="meta"))


def test_a_loop_that_counts_in_python_needs_its_condition():
    def count(x):
        return while_loop(lambda n, t: t < 3, lambda n, t: (n + 1, t + 1), (0, x))

    assert [infer_outputs(count, torch.tensor(start))[0] for start in (0, 5)] == [3, 0]
    with pytest.raises(UnknownValueError, match="while_loop"):
        infer_outputs(count, torch.tensor(0, device="meta"))


@pytest.mark.parametrize("attention", [flex_attention, torch.compile(flex_attention)])
def test_flex_attention_with_a_learned_bias_and_a_mask(attention):
    def attend(m, x, attention=attention):
        q = m.first(x).transpose(1, 2)
        mask = create_block_mask(lambda b, h, i, j: i >= j, None, None, 8, 8, x.device)
        return attention(q, q, q[..., :2], lambda s, b, h, i, j: s + m.second.bias[h], mask)

    model, x = Model(attend), torch.randn(2, 8, 3, 4)
    with torch.no_grad():
        real = attend(model, x, flex_attention)
        assert infer_outputs(model, x) == TensorSpec.of(real)
    on_gpu = specs_on("cuda:0", x)
    assert infer_outputs(copy.deepcopy(model).to("meta"), on_gpu) == specs_on("cuda:0", real)
    with FakeTensorMode(), torch.autocast("cuda", torch.half):
        assert infer_outputs(model.cuda(), on_gpu) == specs_on("cuda:0", real.half())


def test_triton_kernels_are_skipped_and_what_they_were_given_is_unknown():
    global tl  # Triton looks for it there
    triton, tl = pytest.importorskip("triton"), pytest.importorskip("triton.language")

    @triton.jit
    def kernel(source, target):
        tl.store(target, tl.load(source))

    def launch(x: torch.Tensor) -> torch.Tensor:
        result = x.new_zeros(x.shape[0])
        torch.library.wrap_triton(kernel)[(1,)](x, result)
        return result

    x = torch.ones(3, 4)
    for call in (launch, torch.library.triton_op("dry_run::launch", launch, mutates_args=())):
        assert infer_outputs(call, specs_on("cuda:0", x)) == specs_on("cuda:0", x[:, 0] + 1)
        with pytest.raises(UnknownValueError):
            infer_outputs(lambda x, call=call: call(x).tolist(), specs_on("cuda:0", x))
    assert infer_outputs(launch, x).shape == (3,) and x.tolist() == [[1] * 4] * 3


def test_the_first_use_of_dynamo_may_be_inside_the_dry_run():
    script = """
import torch, fake_tensor
layer = torch.nn.Linear(2, 2, device="meta")
branch = lambda x: torch.cond(x.sum() > 0, layer, torch.sin, (x,))
assert fake_tensor.infer_outputs(branch, torch.ones(2)).shape == (2,)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
