"""A model that was built in a mode materializes, part by part, as a real run would have made it."""

import random

import pytest
import safetensors.torch
import torch
from torch import nn

from fake_tensor import FakeTensorMode, UnknownValueError, is_fake, materialize


def network():
    model = nn.Sequential(
        nn.Embedding(301, 33), nn.Linear(33, 7), nn.Conv2d(5, 6, 3), nn.LSTM(9, 9)
    )
    nn.init.trunc_normal_(model[1].weight, std=0.02)
    nn.init.orthogonal_(model[3].weight_hh_l0)
    model[2].to(memory_format=torch.channels_last).weight.data.normal_()
    model[0].weight.data[3].zero_()
    model[0].weight.data.mul_(0.5)
    return model.to(torch.bfloat16)


@pytest.mark.parametrize("seed", range(3))
def test_parameters_come_in_any_order_with_the_bits_of_a_real_run(seed):
    torch.manual_seed(seed)
    expected = network().state_dict()
    torch.manual_seed(seed)
    with FakeTensorMode(known_value_limit=100):
        state = network().cuda().state_dict()
    for name in random.Random(seed).sample(list(state), len(state)):
        assert torch.equal(materialize(state[name]), expected[name]), name


DRAWS = [
    lambda n, dtype: torch.empty(n, dtype=dtype).normal_(),
    lambda n, dtype: torch.empty(n, dtype=dtype).uniform_(-1, 1),
    lambda n, dtype: torch.empty(n, dtype=dtype).bernoulli_(0.3),
    lambda n, dtype: torch.randn_like(torch.empty(n, dtype=dtype)),
    lambda n, dtype: torch.rand(n, dtype=dtype),
    lambda n, _: torch.randint(2**40, (n,)),
    lambda n, _: torch.randint(10, (n,)),
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.half])
def test_a_draw_that_is_skipped_moves_the_generator_as_its_kernel_does(dtype):
    def after_all(sizes):
        torch.manual_seed(1)
        for draw in DRAWS:
            for size in sizes:
                draw(size, dtype)
        return torch.randn(3)

    for sizes in [(3, 16, 17, 127, 128, 129, 1000), (1_300_001,)]:
        with FakeTensorMode():
            last = after_all(sizes)
        assert torch.equal(materialize(last), after_all(sizes))


def test_the_end_of_a_trillion_draws_is_reached_in_one_jump_or_in_two():
    def last(halves):
        torch.manual_seed(0)
        with FakeTensorMode():
            torch.rand(2**39)
            if halves:
                torch.get_rng_state()
            torch.rand(2**39)
            return materialize(torch.rand(4))

    assert torch.equal(last(False), last(True))


def test_a_generator_of_ones_own_moves_on_at_once():
    def draws():
        generator = torch.Generator().manual_seed(5)
        tensors = [torch.randn(500, generator=generator), torch.randperm(500, generator=generator)]
        return tensors, generator.get_state()

    with FakeTensorMode(known_value_limit=10):
        tensors, state = draws()
    torch.testing.assert_close(([*map(materialize, tensors)], state), draws(), rtol=0, atol=0)


def test_a_slice_keeps_only_its_own_memory():
    with FakeTensorMode():
        weight = torch.randn(1000, 1000)
    part = materialize(weight[10:20, :500])
    assert part.untyped_storage().nbytes() == part.nbytes
    assert torch.equal(part, materialize(weight)[10:20, :500])


def test_draws_on_cuda_are_known_only_on_request():
    def grown():
        torch.manual_seed(0)
        return torch.cat([torch.ones(2, 4).to(device), torch.empty(3, 4, device=device).normal_()])

    device = "cuda"
    with FakeTensorMode(), pytest.raises(UnknownValueError, match="cuda_draws"):
        materialize(grown())
    with FakeTensorMode(cuda_draws="cpu"):
        table = grown()
        generator = torch.Generator("cuda").manual_seed(1)
        one, other = (materialize(torch.rand(9, device="cuda", generator=generator)) for _ in "ab")
    device = "cpu"
    assert torch.equal(materialize(table), grown()) and not torch.equal(one, other)
    with pytest.raises(ValueError, match="cuda_draws"):
        FakeTensorMode(cuda_draws="gpu")


def test_safetensors_gets_each_weight(tmp_path):
    def build():
        torch.manual_seed(0)
        return dict(nn.Sequential(nn.Linear(30, 40), nn.BatchNorm1d(40)).bfloat16().state_dict())

    with FakeTensorMode(known_value_limit=10):
        safetensors.torch.save_file(build(), tmp_path / "m.safetensors", metadata={"é": "1"})
    saved = safetensors.torch.load_file(tmp_path / "m.safetensors")
    torch.testing.assert_close(saved, build(), rtol=0, atol=0)


@pytest.mark.skipif(not torch.distributed.is_available(), reason="it has no ranks")
@pytest.mark.parametrize("mesh_device", ["cpu", "cuda"])
def test_a_sharded_module_gets_only_its_shard(mesh_device):
    from torch.distributed.fsdp import fully_shard
    from torch.testing._internal.distributed.fake_pg import FakeStore

    def build():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(64, 10), nn.Linear(10, 64))

    torch.distributed.init_process_group("fake", rank=3, world_size=4, store=FakeStore())
    try:
        with FakeTensorMode():
            model = fully_shard(build(), mesh=torch.distributed.init_device_mesh(mesh_device, (4,)))
        assert is_fake(model[0].weight) and not is_fake(materialize(model[0].weight))
        materialize(model, device="cpu")
        for weight, whole in zip(model.parameters(), build().parameters(), strict=True):
            assert weight.device.type == "cpu" and weight.shape == whole.shape
            assert torch.equal(weight.to_local(), whole.chunk(4)[3]) and not is_fake(weight)
        if mesh_device == "cpu":
            model(torch.ones(2, 64)).sum().backward()
    finally:
        torch.distributed.destroy_process_group()
