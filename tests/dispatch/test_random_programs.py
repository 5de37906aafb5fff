"""Seeded random programs, run for real and faked: metadata, aliasing and known values must agree.

FAKE_TENSOR_OPERATORS sets how many operators run in all.
"""

import contextlib
import copy
import io
import os
import random

import pytest
import torch

from fake_tensor import FakeTensorMode, UnknownValueError, is_fake, materialize, restore, suspended

OPERATORS = int(os.environ.get("FAKE_TENSOR_OPERATORS", 6000))
STEPS_PER_PROGRAM = 60
DTYPES = [torch.float32, torch.float64, torch.int64, torch.bool, torch.bfloat16]


def sizes(rng):
    return [rng.choice([0, 1, 2, 2, 3, 3, 3, 3]) for _ in range(rng.randrange(4))]


def dim(rng, x):
    return rng.randrange(-1, x.dim() + 1)  # one past the end, now and then


def separate(x, y):
    """A real kernel's result is undefined when it writes what it still has to read."""
    return y.clone() if x.untyped_storage() is y.untyped_storage() else y


def filled(rng, device):
    shape = sizes(rng)
    numbers = torch.arange(torch.Size(shape).numel(), device=device) - rng.randrange(4)
    return numbers.reshape(shape).to(rng.choice(DTYPES))


def gradient(x, y):
    leaf = x.detach().float().clone().requires_grad_()
    (leaf.t() * y).sum().backward()
    return leaf.grad


def in_nested_mode(x, faked):
    with FakeTensorMode(devices=2) if faked else contextlib.nullcontext():
        return x + x


def after_exception(x, faked):
    with contextlib.suppress(KeyError), FakeTensorMode() if faked else contextlib.nullcontext():
        x.clone().zero_()
        raise KeyError
    return x * 1


def outside_the_mode(x):
    with suspended():
        return torch.cat([x.flatten(), x.new_ones(1)])


def saved_and_loaded(rng, x, y):
    file, device = io.BytesIO(), x.device
    tensors = (x, y) if x.dtype == y.dtype else (x,)
    torch.save(tensors, file, _use_new_zipfile_serialization=rng.random() < 0.7)
    return torch.load(io.BytesIO(file.getvalue()), device, weights_only=False)[0]


def through_numpy(x, device):
    host = x.float().to("cpu", copy=True)
    before = host * 1
    host.numpy()[...] += 1
    return (before + host).to(device)


# Each takes a generator, two tensors and a device.
STEPS = {
    "factory": lambda r, x, y, d: filled(r, d),
    "literal": lambda r, x, y, d: torch.tensor([[r.random(), 2.0]] * 3, device=d),
    "like": lambda r, x, y, d: torch.full_like(x, 1),
    "transpose": lambda r, x, y, d: x.transpose(dim(r, x), dim(r, x)),
    "select": lambda r, x, y, d: x.select(dim(r, x), r.randrange(3)),
    "slice": lambda r, x, y, d: x[r.randrange(2) :: r.randrange(1, 3)],
    "unsqueeze": lambda r, x, y, d: x.unsqueeze(dim(r, x)) if x.dim() < 4 else x.squeeze(),
    "expand": lambda r, x, y, d: x.expand(y.shape),
    "reshape": lambda r, x, y, d: x.reshape(-1),
    "diagonal": lambda r, x, y, d: x.diagonal(),
    "split": lambda r, x, y, d: x.split(2, dim(r, x))[-1],
    "detach": lambda r, x, y, d: x.detach(),
    "contiguous": lambda r, x, y, d: x.contiguous(),
    "clone": lambda r, x, y, d: x.clone(),
    "cast": lambda r, x, y, d: x.to(r.choice(DTYPES)),
    "round trip": lambda r, x, y, d: x.to("cpu", copy=True).to(d, copy=True),
    "add": lambda r, x, y, d: x + y,
    "scale": lambda r, x, y, d: x * r.choice([2, 0.5, True]),
    "compare": lambda r, x, y, d: x > y,
    "where": lambda r, x, y, d: torch.where(x > 0, x, y),
    "sum": lambda r, x, y, d: x.sum(dim(r, x), keepdim=r.random() < 0.5),
    "cat": lambda r, x, y, d: torch.cat([x, y], dim(r, x))[:4],
    "mask": lambda r, x, y, d: x[x > 0][:4],
    "add_": lambda r, x, y, d: x.add_(separate(x, y)),
    "neg_": lambda r, x, y, d: x.neg_(),
    "fill_": lambda r, x, y, d: x.fill_(r.randrange(3)),
    "copy_": lambda r, x, y, d: x.copy_(separate(x, y)),
    "foreach": lambda r, x, y, d: torch._foreach_mul_([x], 2)[0],
    "masked_fill_": lambda r, x, y, d: x.masked_fill_(x > 1, 1),
    "out": lambda r, x, y, d: torch.mul(x, y, out=x.new_empty(0, dtype=torch.float64)),
    "t_": lambda r, x, y, d: x.t_(),
    "set_": lambda r, x, y, d: x.detach().set_(y),
    "backward": lambda r, x, y, d: gradient(x, y),
    "save and load": lambda r, x, y, d: saved_and_loaded(r, x, y),
    "deep copy": lambda r, x, y, d: copy.deepcopy(x),
    "numpy": lambda r, x, y, d: through_numpy(x, d),
    "nested": lambda r, x, y, d: in_nested_mode(x, is_fake(x)),
    "exception": lambda r, x, y, d: after_exception(x, is_fake(x)),
    "outside": lambda r, x, y, d: outside_the_mode(x)[:4],
}


def metadata(pool):
    """Each tensor's layout, and the first tensor of the pool that shares its storage."""
    storages = [tensor.untyped_storage() for tensor in pool]
    return [
        (x.shape, x.stride(), x.storage_offset(), x.dtype, x.requires_grad, first)
        for x, storage in zip(pool, storages, strict=True)
        for first in [next(i for i, other in enumerate(storages) if other is storage)]
    ]


def run(seed, device):
    """Returns what each step gave, and the tensors that are left."""
    rng = random.Random(seed)
    pool, log = [filled(rng, device) for _ in range(6)], []
    for _ in range(STEPS_PER_PROGRAM):
        name, x, y, slot = rng.choice(list(STEPS)), *rng.sample(pool, 2), rng.randrange(len(pool))
        try:
            pool[slot] = STEPS[name](random.Random(rng.random()), x, y, device)
            log.append((name, metadata(pool)))
        except UnknownValueError:
            raise
        except (RuntimeError, IndexError):
            log.append((name, "rejected"))
    return log, pool


@pytest.mark.filterwarnings("ignore")
def test_random_programs_agree_with_real_execution():
    for seed in range(OPERATORS // STEPS_PER_PROGRAM):
        expected_log, expected = run(seed, "cpu")
        with FakeTensorMode():
            log, pool = run(seed, "cpu")
        for step, (got, want) in enumerate(zip(log, expected_log, strict=True)):
            assert got == want, f"seed {seed}, step {step}"
        assert all(map(is_fake, pool))
        values = [materialize(tensor) for tensor in pool]
        torch.testing.assert_close(
            values, expected, rtol=0, atol=0, equal_nan=True, msg=f"seed {seed}"
        )


@pytest.mark.filterwarnings("ignore")
def test_random_programs_give_the_real_values_on_cuda():
    """CUDA may choose other strides, after which views alias otherwise. Those runs are skipped."""
    seeds, compared = range(OPERATORS // STEPS_PER_PROGRAM // 4), 0
    for seed in seeds:
        expected_log, expected = run(seed, "cpu")
        with FakeTensorMode():
            log, pool = run(seed, "cuda:1")
        if log == expected_log:
            compared += 1
            values = [materialize(tensor) for tensor in pool]
            torch.testing.assert_close(
                values, expected, rtol=0, atol=0, equal_nan=True, msg=f"seed {seed}"
            )
    assert compared > len(seeds) // 2


def weights(seed):
    """Larger than what is copied on sight. One has PyTorch's memory, and the other NumPy's."""
    generator = torch.Generator().manual_seed(seed)
    module = torch.nn.Module()
    module.weight = torch.nn.Parameter(torch.randn(130, 130, generator=generator))
    array = torch.randn(130, 130, generator=generator).numpy()
    module.register_buffer("table", torch.from_numpy(array))
    return module


def assign_data(tensor, data):
    tensor.data = data


def reload(module, assign):
    torch.save(module.state_dict(), file := io.BytesIO())
    module.load_state_dict(torch.load(io.BytesIO(file.getvalue())), assign=assign)


# Each takes a generator, a module whose tensors are on one device, and one of those.
MODULE_STEPS = [
    lambda r, m, x: m.to(r.choice([torch.float32, torch.float64])),
    lambda r, m, x: x[r.randrange(130)].add_(m.table[r.randrange(130)].clone()),
    lambda r, m, x: x.mul_(0.5),
    lambda r, m, x: assign_data(x, x.data.flip(0)),
    lambda r, m, x: setattr(m, "weight", torch.nn.Parameter(x + 1)),
    lambda r, m, x: setattr(m, "table", x.t() * 1),
    lambda r, m, x: reload(m, assign=r.random() < 0.5),
]
SOURCE_WRITES = [
    lambda x, at: x[at].add_(1),
    lambda x, at: x.data[at].add_(1),
    lambda x, at: x.detach().numpy().__setitem__(at, 9),
]


@torch.no_grad()
def edit(seed, module):
    rng = random.Random(seed)
    for _ in range(8):
        rng.choice(MODULE_STEPS)(rng, module, rng.choice([module.weight, module.table]))
    return module.state_dict()


@pytest.mark.parametrize("known_value_limit", [100, 2**24])
def test_random_edits_of_a_module_lose_no_weight_and_make_none_up(known_value_limit):
    refused = []
    for seed in range(OPERATORS // STEPS_PER_PROGRAM // 2):
        expected, module, rng = edit(seed, weights(seed)), weights(seed), random.Random(seed)
        with FakeTensorMode(known_value_limit=known_value_limit):
            state = edit(seed, module.cuda())
        restore(module)
        torch.testing.assert_close(module.state_dict(), weights(seed).state_dict(), rtol=0, atol=0)

        changes_source = rng.random() < 0.5
        if changes_source:
            source, at = rng.choice([module.weight, module.table]), rng.sample(range(130), 2)
            torch.no_grad()(rng.choice(SOURCE_WRITES))(source, tuple(at))
        try:
            torch.save(state, file := io.BytesIO())
        except UnknownValueError:
            refused.append(changes_source)
            continue
        saved = torch.load(io.BytesIO(file.getvalue()), "cpu")
        torch.testing.assert_close(saved, expected, rtol=0, atol=0, msg=f"seed {seed}")
    assert refused and all(refused)
