"""The cache and the fast path change no answer.

Seeded programs run with neither, then cold, cached, and cached without the fast path. All four
must give the same metadata, values, errors and ledgers after every step.
"""

import gc
import os
import random

import pytest
import torch
import torch.nn.functional as F

import fake_tensor
from fake_tensor import FakeTensorMode, UnknownValueError, materialize
from tests.dispatch.test_random_programs import STEPS, dim, filled, metadata, sizes

ALL, NO_FAST_PATH, NO_CACHE = range(3)
PROGRAMS = int(os.environ.get("FAKE_TENSOR_OPERATORS", 6000)) // 100
STEPS_PER_PROGRAM = 50


def indices(rng, device):
    """Now and then out of range."""
    return torch.tensor([rng.randrange(3), rng.randrange(4)], device=rng.choice([device, "cpu"]))


def matrix(x):
    return x.flatten()[:4].view(2, 2).float()


# Beside those of the other test: unknown values, devices, waits, and operators whose kernels call
# other operators.
MORE_STEPS = {
    "random": lambda r, x, y, d: torch.randn(sizes(r), device=d),
    "empty": lambda r, x, y, d: torch.empty(sizes(r), device=d),
    "large": lambda r, x, y, d: torch.ones(3, 3, 3, 3, device=d).cumsum(0)[0],
    "move": lambda r, x, y, d: x.to(r.choice(["cpu", d, "cuda:1"]), non_blocking=r.random() < 0.5),
    "item": lambda r, x, y, d: x.new_tensor(x.sum().item()),
    "index": lambda r, x, y, d: x[indices(r, d)],
    "index_put": lambda r, x, y, d: x.index_put((indices(r, d),), x.new_ones(())),
    "unsafe index": lambda r, x, y, d: torch.ops.aten._unsafe_index(x, [indices(r, d)]),
    "embedding": lambda r, x, y, d: F.embedding(indices(r, d), matrix(x)),
    "select_scatter": lambda r, x, y, d: torch.select_scatter(x, x[0], 0, r.randrange(3)),
    "slice_backward": lambda r, x, y, d: torch.ops.aten.slice_backward(x, x.shape, 0, 0, 9, 1),
    "logsumexp": lambda r, x, y, d: torch.logsumexp(x, dim(r, x)),
    "block_diag": lambda r, x, y, d: torch.block_diag(matrix(x), matrix(y)),
    "matmul": lambda r, x, y, d: F.linear(matrix(x), matrix(y), matrix(x)[0]),
    "layer_norm": lambda r, x, y, d: F.layer_norm(matrix(x), [2]),
    "stack": lambda r, x, y, d: torch.stack([x, x])[0],
    "foreach copy": lambda r, x, y, d: torch._foreach_copy_([x.clone()], [y])[0],
}
EVERY_STEP = STEPS | MORE_STEPS


def values_of(tensor):
    try:
        return repr(materialize(tensor).tolist())
    except UnknownValueError as error:
        return str(error)


def run(seed, routes):
    rng, log = random.Random(seed), []
    torch.manual_seed(seed)
    device = rng.choice(["cpu", "cuda", "cuda"])
    mode = FakeTensorMode(known_value_limit=rng.choice([8, 64, 2**24]), memory_limit=2**30)
    mode._mode.use_routes(routes)
    with mode:
        pool = [filled(rng, device) for _ in range(6)]
        for _ in range(STEPS_PER_PROGRAM):
            name, slot, (x, y) = rng.choice(list(EVERY_STEP)), rng.randrange(6), rng.sample(pool, 2)
            try:
                pool[slot] = EVERY_STEP[name](random.Random(rng.random()), x, y, device)
                outcome = metadata(pool), pool[slot].device, pool[slot]._version
            except (RuntimeError, IndexError, ValueError) as error:
                outcome = type(error), str(error)
            memory = [torch.cuda.memory_stats_as_nested_dict(index) for index in range(2)]
            log.append((name, outcome, values_of(pool[slot]), memory, mode.transfers))
    return log


@pytest.fixture
def no_collections():
    """Older releases' `torch.load` leaves cycles, which would be freed at different steps."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_collections")
@pytest.mark.filterwarnings("ignore")
def test_every_route_gives_the_same_answers():
    succeeded = set()
    for seed in range(PROGRAMS):
        expected = run(seed, NO_CACHE)
        succeeded |= {name for name, outcome, *_ in expected if len(outcome) == 3}
        fake_tensor._C.clear_cache()
        for label, routes in (("cold", ALL), ("cached", ALL), ("no fast path", NO_FAST_PATH)):
            for step, (got, want) in enumerate(zip(run(seed, routes), expected, strict=True)):
                assert got == want, f"seed {seed}, step {step}, {label}"
    assert succeeded == set(EVERY_STEP)


def test_a_repeated_composite_keeps_the_values_of_a_large_tensor():
    real = torch.arange(64.0).view(8, 8)
    expected = torch.select_scatter(real, real[3], 0, 0)
    with FakeTensorMode(known_value_limit=4):
        x = real.cuda()
        results = [materialize(torch.select_scatter(x, x[3], 0, 0)) for _ in range(3)]
    torch.testing.assert_close(results, [expected] * 3)


def test_a_repeated_composite_checks_its_indices():
    with FakeTensorMode():
        x = torch.empty(3, device="cuda")
        torch.ops.aten._unsafe_index(x, [torch.tensor([2], device="cuda")])
        with pytest.raises(RuntimeError, match="7 is out of bounds for size 3"):
            torch.ops.aten._unsafe_index(x, [torch.tensor([7], device="cuda")])


def test_the_peak_has_what_a_composite_allocates_on_the_way():
    for _ in range(2):
        with FakeTensorMode() as mode:
            x = torch.empty(512, 512, device="cuda")
            torch.logsumexp(x, 1)  # it makes `x - max`
        assert mode.memory().peak_allocated >= 2 * x.nbytes
