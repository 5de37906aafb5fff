"""Known values, and the policy for unknown ones."""

import ctypes
import inspect

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from fake_tensor import FakeTensorMode, UnknownValueError, materialize, suspended

REAL = torch.tensor([3.0, -1.0, 2.0])


def writes_through_views(device):
    x = torch.zeros(3, 4, device=device)
    before = x + 1
    x[1].add_(2)
    x.t()[0] = torch.arange(3, device=device)
    x[x > 1] *= 10
    return torch.stack([x, before]).tolist()


def long_loop(device):
    total = torch.zeros(2, device=device)
    for step in range(3000):
        total += step
    return total.tolist()


def causal_mask(device):
    positions = torch.arange(2048, device=device)
    return int((positions[:, None] >= positions).expand(2, 1, -1, -1).sum())


def out_arguments(device):
    values, indices = torch.empty(0, device=device), torch.empty(0, dtype=torch.long, device=device)
    torch.sort(REAL.to(device), out=(values, indices))
    return values.tolist(), indices.tolist()


PROGRAMS = [
    lambda device: torch.linspace(0, 1, 5, device=device).tolist(),
    lambda device: (torch.tensor([[1, 2]], device=device) * 0.5).sum().item(),
    lambda device: bool(torch.ones(2, 12, device=device).eq(0).any()),
    lambda device: torch.equal(REAL.to(device).half().float().cpu(), REAL),
    lambda device: (REAL.to(device) > 0).nonzero().tolist(),
    lambda device: torch.empty(3, 5, device=device)[REAL > 0].shape,
    lambda device: torch.full((2,), 1 + 2j, device=device).conj().tolist(),
    lambda device: torch.eye(2, device=device).cpu().numpy().tolist(),
    lambda device: torch.tensor([torch.ones((), device=device), REAL[0] * 2]).tolist(),
    lambda device: torch.zeros_like(torch.randn(2, device=device)).tolist(),
    lambda device: f"{torch.arange(4.0, device=device).mean():.2f}",
    writes_through_views,
    long_loop,
    causal_mask,
    out_arguments,
]


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_known_values_are_the_real_ones(program, device):
    expected = program("cpu")
    with FakeTensorMode():
        assert [program(device) for _ in ("cold", "cached")] == [expected, expected]


def test_cpu_draws_follow_the_seed_and_leave_the_real_generator_alone():
    def draws():
        torch.manual_seed(7)
        layer, order = nn.Linear(3, 3), torch.randperm(5)
        own = torch.rand(2, generator=torch.Generator().manual_seed(1))
        with torch.random.fork_rng(devices=[]):
            forked = torch.randn(2)
        return [x.tolist() for x in (torch.randint(9, (4,)), order, layer.weight, own, forked)]

    expected = draws()
    with FakeTensorMode():
        assert draws() == draws() == expected
    assert torch.equal(torch.get_rng_state(), torch.Generator().manual_seed(7).get_state())


def test_a_shuffled_data_loader_gives_the_real_order():
    data = torch.arange(10)

    def epoch():
        torch.manual_seed(3)
        return [batch.tolist() for batch in DataLoader(data, batch_size=4, shuffle=True)]

    expected = epoch()
    with FakeTensorMode():
        assert epoch() == expected


def test_the_pointer_of_a_known_cpu_tensor_can_be_read_and_written():
    real = torch.tensor([1.0, 2.0])
    with FakeTensorMode():
        fake = real.clone()
        second = ctypes.c_float.from_address(fake[1].data_ptr())
        assert second.value == 2 and fake.data_ptr() + 4 == fake[1].data_ptr()
        second.value = 5
        assert (fake.tolist(), real.tolist()) == ([1, 5], [1, 2])
        with pytest.raises(UnknownValueError, match="data_ptr"):
            torch.randn(2, device="cuda").cpu().data_ptr()


def test_and_with_false_and_or_with_true_are_known():
    with FakeTensorMode():
        unknown = torch.randn(2, device="cuda") > 0
        true, mixed = torch.ones_like(unknown), torch.tensor([True, False], device="cuda")
        assert (unknown | true).tolist() == [True, True]
        assert (unknown.long() & ~true).tolist() == [0, 0]
        for still_unknown in (unknown & true, unknown | mixed, unknown.long() | true):
            with pytest.raises(UnknownValueError):
                still_unknown.tolist()


def test_the_size_limit_is_an_option():
    with FakeTensorMode(known_value_limit=10):
        assert torch.arange(10, device="cuda").sum().item() == 45
        assert torch.arange(11).sum().item() == 55
        with pytest.raises(UnknownValueError, match="aten::arange.*known_value_limit"):
            torch.arange(11, device="cuda").sum().item()


def test_a_long_costly_chain_becomes_unknown_instead_of_being_computed():
    with FakeTensorMode():
        x = torch.ones(2000, 2000, device="cuda")
        for _ in range(200):
            x = x @ x
        with pytest.raises(UnknownValueError, match="too long"):
            x[0, 0].item()


def test_residual_connections_do_not_count_as_more_work():
    def network(device):
        x = torch.ones(300, 300, device=device)
        for _ in range(40):
            x = x + x.sin()
        return x[0, 0].item()

    expected = network("cpu")
    with FakeTensorMode():
        assert network("cuda") == expected


@pytest.mark.parametrize("gpu", ["A100-80GB", "H100"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("how", ["plain", "causal", "masked", "grouped"])
def test_attention_has_values_whichever_kernel_cuda_picks(gpu, dtype, how):
    q, k, v = torch.randn(3, 1, 4, 5, 16, generator=torch.Generator().manual_seed(0)).to(dtype)
    mask = torch.eye(5).flip(0) == 0

    def attend(device):
        heads = 2 if how == "grouped" else 4
        return nn.functional.scaled_dot_product_attention(
            *(x.to(device) for x in (q, k[:, :heads], v[:, :heads])),
            attn_mask=mask.to(device) if how == "masked" else None,
            is_causal=how == "causal",
            scale=0.3,
            enable_gqa=how == "grouped",
        )

    with FakeTensorMode(gpu=gpu):
        faked = attend("cuda")
    torch.testing.assert_close(materialize(faked), attend("cpu"), atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("training", [False, True])
def test_batch_norm_on_cuda_has_values_and_statistics(training):
    x = torch.randn(2, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    real, moved = (nn.BatchNorm2d(3).train(training) for _ in range(2))
    with FakeTensorMode():
        faked = moved.cuda()(x.cuda())
    torch.testing.assert_close(materialize(faked), real(x))
    torch.testing.assert_close(materialize(moved.running_var), real.running_var)


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x[0].item(),
        lambda x: bool(x.sum() > 0),
        lambda x: x.tolist(),
        lambda x: x.cpu().numpy(),
        lambda x: x.nonzero(),
        lambda x: x[x > 0],
        lambda x: torch.equal(x, x + 1),
        materialize,
    ],
)
def test_reading_an_unknown_value_says_where_it_became_unknown(read):
    with FakeTensorMode(), pytest.raises(UnknownValueError, match="aten::normal_"):
        read(torch.ones(3, device="cuda").normal_() * 2)


def test_assumptions_are_answered_and_listed():
    with FakeTensorMode(unknown_values="assume") as mode:
        x = torch.randn(2, 3, device="cuda")
        line = inspect.currentframe().f_lineno + 1
        assert [x.sum().item() for _ in range(3)] == [0.0] * 3
        assert x.any().item() is False and x.nonzero().shape == (6, 2)
        assert x.long().tolist() == [[0] * 3] * 2
        with pytest.raises(UnknownValueError):
            materialize(x)
        with suspended(), pytest.raises(UnknownValueError):
            x.sum().item()
    first = mode.assumptions[0]
    assert (first.location, first.times, first.answer) == (f"{__file__}:{line}", 3, 0.0)
    assert "aten::randn" in first.cause
    assert [(one.op, one.answer) for one in mode.assumptions if one.is_size] == [
        ("aten::nonzero", 6)
    ]


def test_pytorchs_validity_checks_are_assumed_to_pass():
    with FakeTensorMode(unknown_values="assume") as mode:
        normal = torch.distributions.Normal(torch.randn(2, device="cuda"), 1, validate_args=True)
        assert normal.log_prob(normal.sample()).shape == (2,)
    assert {one.answer for one in mode.assumptions} == {True}


def test_a_value_keeps_the_default_dtype_that_it_was_made_under():
    def sevenths(dtype):
        torch.set_default_dtype(dtype)
        try:
            return torch.arange(3) / 7
        finally:
            torch.set_default_dtype(torch.float32)

    expected = [sevenths(dtype).tolist() for dtype in (torch.float64, torch.bfloat16)]
    with FakeTensorMode():
        assert [sevenths(dtype).tolist() for dtype in (torch.float64, torch.bfloat16)] == expected


def test_a_callback_gives_other_answers():
    with FakeTensorMode(unknown_values=lambda question: 2 if question.is_size else 1) as mode:
        x = torch.randn(5, device="cuda")
        assert x[x > 0].shape == (2,) and x.all().item() is True and x[0].item() == 1.0
        with pytest.raises(ValueError, match="the most it can be is 1"):
            x[:1].nonzero()
    assert mode.assumptions[0].answer == 2


INITIALIZERS = {
    "constant_": (0.5,),
    "sparse_": (0.5,),
    **dict.fromkeys(
        "uniform_ normal_ trunc_normal_ ones_ zeros_ eye_ dirac_ xavier_uniform_ xavier_normal_ "
        "kaiming_uniform_ kaiming_normal_ orthogonal_".split(),
        (),
    ),
}


@pytest.mark.parametrize("name", INITIALIZERS)
@pytest.mark.parametrize("device, rows", [("cuda", 6), ("cpu", 6), ("cpu", 2**22)])
def test_every_initializer_works_under_the_default_policy(name, device, rows):
    sizes = (6, rows, 3) if name == "dirac_" else (rows, 6)
    with FakeTensorMode():
        weight = nn.Parameter(torch.empty(sizes, device=device))
        assert getattr(nn.init, name)(weight, *INITIALIZERS[name]) is weight


def test_trunc_normal_gives_the_real_draw_on_the_cpu_and_nothing_stale_on_cuda():
    def draw(device):
        torch.manual_seed(0)
        return nn.init.trunc_normal_(torch.zeros(20, device=device), a=-0.5, b=0.5)

    expected = draw("cpu").tolist()
    with FakeTensorMode():
        assert draw("cpu").tolist() == expected
        with pytest.raises(UnknownValueError):
            draw("cuda").tolist()


def test_an_unknown_number_formats_as_its_assumption():
    with FakeTensorMode(unknown_values="assume"):
        best = torch.randn(4, device="cuda").argmax()
        assert f"expert_{best}" == "expert_0"
    assert "fake=True" in f"{best}"


def test_the_largest_uint64_is_read():
    with FakeTensorMode():
        assert torch.full((8,), 255, dtype=torch.uint8).view(torch.uint64).item() == 2**64 - 1
