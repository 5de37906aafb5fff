"""What the host computes from known data is what a real run gives, at any size."""

import copy
import operator
import os
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader

from fake_tensor import FakeTensorMode, UnknownValueError, is_fake, materialize, suspended
from tests.python_stub.command import run


def in_child(write):
    if (child := os.fork()) == 0:
        try:
            write()
        finally:
            os._exit(0)
    os.waitpid(child, 0)


def part(chance, thing):
    return thing[chance.randrange(len(thing)) // 2 :: chance.choice([1, 2])]


def fitted(tensor, like):
    return tensor[: 1 if len(tensor) < len(like) else len(like)].to(like.dtype, copy=True)


# Each gets a source of chance, two tensors and an array, and may give a new tensor or array.
STEPS = [
    lambda chance, x, y, array: x * 0.5 + fitted(y, x),
    lambda chance, x, y, array: torch.sigmoid(x).softmax(0).flip(0),
    lambda chance, x, y, array: (x.long() / 3).float(),
    lambda chance, x, y, array: x[torch.randint(len(x), (len(x),))],
    lambda chance, x, y, array: x + torch.randn(len(x)),
    lambda chance, x, y, array: copy.deepcopy(x),
    lambda chance, x, y, array: torch.tensor(array),
    lambda chance, x, y, array: part(chance, x),
    lambda chance, x, y, array: part(chance, x).numpy(),
    lambda chance, x, y, array: torch.from_numpy(part(chance, array)),
    lambda chance, x, y, array: x.clone().share_memory_(),
    lambda chance, x, y, array: part(chance, x).add_(1),
    lambda chance, x, y, array: x.copy_(fitted(y, x)),
    lambda chance, x, y, array: torch.clamp(fitted(y, x).expand_as(x), -3, 3, out=x),
    lambda chance, x, y, array: x.uniform_(),
    lambda chance, x, y, array: x.zero_(),
    lambda chance, x, y, array: operator.setitem(x, x > 1, -1),
    lambda chance, x, y, array: part(chance, array).fill(chance.random()),
    lambda chance, x, y, array: in_child(lambda: x[0].sub_(7)) if x.is_shared() else None,
    lambda chance, x, y, array: x.new_tensor([x[-1].item(), x.data_ptr() % 4]),
    lambda chance, x, y, array: torch.set_default_dtype(chance.choice(DTYPES)),
]
DTYPES = [torch.float32, torch.float64]


def random_program(seed):
    """The sizes lie on both sides of that up to which memory is copied."""
    chance = random.Random(seed)
    torch.manual_seed(seed)
    arrays = [np.arange(size, dtype="f") for size in (5, 40_000)]
    tensors = [torch.ones(7), torch.arange(30_000.0), *map(torch.from_numpy, arrays)]
    try:
        for step in chance.choices(STEPS, k=60):
            result = step(chance, *chance.choices(tensors, k=2), chance.choice(arrays))
            if result is not None:
                (arrays if isinstance(result, np.ndarray) else tensors).append(result)
    finally:
        torch.set_default_dtype(torch.float32)
    return [x.tolist() for x in (*tensors, *arrays)]


@pytest.mark.parametrize("seed", range(30))
def test_random_programs_with_aliases_give_the_real_values(seed):
    expected = random_program(seed)
    policy = ("error", "assume")[seed % 2]
    with FakeTensorMode(known_value_limit=10, unknown_values=policy) as mode:
        got = random_program(seed)
    assert [i for i, pair in enumerate(zip(got, expected, strict=True)) if operator.ne(*pair)] == []
    assert not mode.assumptions


def test_no_bound_applies_to_host_data_or_counts_against_its_batches():
    def prepare(device):
        images = torch.arange(300 * 32 * 32).view(300, 1, 32, 32) % 256 / 255
        for index in range(5000):
            images[index % 300] *= 1.0001
        for _ in range(10):
            images = functional.avg_pool2d(images.relu(), 3, 1, 1)
        return images[7, 0, :3, :3].to(device).double().sum().item()

    expected = prepare("cpu")
    with FakeTensorMode(known_value_limit=100):
        assert prepare("cuda") == expected


def test_a_network_on_the_cpu_is_not_run_past_the_limit():
    with FakeTensorMode(known_value_limit=100):
        output = nn.Sequential(nn.Linear(20, 20), nn.ReLU())(torch.ones(20, 20))
        with pytest.raises(UnknownValueError, match="known_value_limit"):
            output.sum().item()


def test_sparse_compiled_and_custom_work_on_host_data_is_known():
    scale = [2]
    with torch.library._scoped_library("host", "FRAGMENT") as library:
        library.define("scaled(Tensor x) -> Tensor")
        library.impl("scaled", lambda x: x * scale[0], "CPU")
        library.impl("scaled", torch.empty_like, "Meta")
        with FakeTensorMode(known_value_limit=10):
            degrees = torch.eye(40).to_sparse() @ torch.ones(40, 2**15)
            scaled = torch.ops.host.scaled(torch.compile(lambda x: x.sum(1) + 1)(degrees))
            scale[0] = 3
            assert scaled.tolist() == [2 * (2**15 + 1)] * 40


def test_what_would_fail_for_real_is_not_assumed():
    with FakeTensorMode(unknown_values="assume"):
        with pytest.raises(UnknownValueError, match="ZeroDivisionError"):
            (torch.ones(2, dtype=torch.long) // 0).tolist()


def test_a_data_set_that_the_script_saves_loads_again(tmp_path):
    source = """if 1:
        import torch
        from safetensors.torch import load_file, save_file
        tokens = {"tokens": torch.arange(2**20) % 7}
        torch.save(tokens, "cache.pt"), save_file(tokens, "cache.st")
        print(*(int(x["tokens"].max()) for x in (torch.load("cache.pt"), load_file("cache.st"))))
    """
    assert run(tmp_path, source).stdout == "6 6\n"


SETTINGS = {
    "default dtype": (torch.set_default_dtype, torch.bfloat16, torch.float32),
    "denormals": (torch.set_flush_denormal, True, False),
    "threads": (torch.set_num_threads, 1, torch.get_num_threads()),
    "oneDNN": (torch._C._set_mkldnn_enabled, False, True),
    "precision": (torch.set_float32_matmul_precision, "medium", "highest"),
}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("at_the_call", [False, True])
def test_a_value_is_computed_under_the_settings_of_its_call(setting, at_the_call):
    x = torch.rand(8, 8, 96, 96, generator=torch.Generator().manual_seed(0))

    def compute():
        counts = torch.arange(2**17)
        convolved = functional.conv2d(x, x[..., :3, :3])
        return [counts > 1003.5, counts / 7, counts * 1j, x * 1e-39, x.sum(), x @ x, convolved]

    change, other, usual = SETTINGS[setting]
    try:
        change(other if at_the_call else usual)
        expected = compute()
        with FakeTensorMode():
            fakes = compute()
        change(usual if at_the_call else other)
        got = list(map(materialize, fakes))
    finally:
        change(usual)
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


@pytest.mark.parametrize("order", ["frf", "fmr", "frm", "fsf", "ffrr", "fgrr", "fmgr"])
def test_real_and_fake_draws_take_their_numbers_from_one_stream(order):
    torch.manual_seed(0)
    expected = [torch.randn(20) for letter in order if letter in "frs"]
    torch.manual_seed(0)
    drawn = []
    for letter in order:
        if letter in "fs":
            with FakeTensorMode(), suspended() if letter == "s" else torch.no_grad():
                drawn.append(torch.randn(20))
        elif letter == "r":
            drawn.append(torch.randn(20))
        elif letter == "m":
            materialize(drawn[0])
        else:
            with torch.random.fork_rng(devices=[]):
                torch.randn(20)
    torch.testing.assert_close(list(map(materialize, drawn)), expected, rtol=0, atol=0)


def test_draws_that_nobody_can_read_leave_the_real_ones_as_they_were():
    torch.manual_seed(0)
    with FakeTensorMode():
        nn.Linear(8, 8)
    assert torch.equal(torch.rand(3), torch.rand(3, generator=torch.Generator().manual_seed(0)))


def test_a_loader_that_pinned_in_a_mode_gives_real_batches_after_it():
    loader = DataLoader(range(4), 2, num_workers=1, pin_memory=True, persistent_workers=True)
    with FakeTensorMode():
        assert all(batch.is_pinned() for batch in loader)
    assert [(is_fake(x), x.tolist()) for x in loader] == [(False, [0, 1]), (False, [2, 3])]


FILLS = [
    lambda x, at: x.__setitem__(at, torch.ones(len(at), 4)),
    lambda x, at: x.__setitem__(torch.isin(torch.arange(len(x)), at), 2),
    lambda x, at: x.index_copy_(0, at, torch.full((len(at), 4), 3.0)),
    lambda x, at: x.index_fill_(0, at, 4),
    lambda x, at: x.scatter_(0, at[:, None].expand(-1, 4), 5),
    lambda x, at: x.masked_fill_(torch.isin(torch.arange(len(x)), at)[:, None], 6),
]


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("unknown_values", ["error", "assume"])
def test_an_empty_buffer_is_known_where_indices_have_filled_it(fill, unknown_values):
    def program():
        buffer = torch.empty(8, 4)
        fill(buffer, torch.tensor([5, 1, 2]))
        picked = buffer[[1, 5]].tolist()
        if is_fake(buffer) and unknown_values == "error":
            with pytest.raises(UnknownValueError, match="only a part of it was written"):
                buffer[[1, 3]].tolist()
        fill(buffer, torch.tensor([0, 3, 4, 6, 7]))
        return picked, buffer.sum().item()

    expected = program()
    with FakeTensorMode(unknown_values=unknown_values) as mode:
        assert program() == expected
    assert not mode.assumptions


@pytest.mark.parametrize("layer", [nn.LSTMCell, nn.GRUCell])
def test_fused_cells_have_the_values_of_the_cpus(layer):
    module, x = layer(4, 6), torch.randn(3, 4)
    expected = module(x)[0].detach()
    with FakeTensorMode():
        torch.testing.assert_close(materialize(module.cuda()(x.cuda())[0].detach()), expected)
