"""Assumed answers agree with each other. Real tensors with the assumed values are the oracle."""

import pytest
import torch
import torch.nn.functional as F

from fake_tensor import FakeTensorMode, UnknownValueError, materialize


@pytest.fixture
def mode():
    with FakeTensorMode(unknown_values="assume") as entered:
        yield entered


QUESTIONS = [
    lambda x: torch.isfinite(x.sum()),
    lambda x: torch.isfinite(x).all(),
    lambda x: torch.isnan(x).any() | torch.isinf(x).any(),
    lambda x: x.mean() < 1,
    lambda x: (x >= 0).all(),
    lambda x: (x.mean() + 2).sqrt(),
    lambda x: x.sum().exp(),
    lambda x: torch.tensor(torch.allclose(x, x * 2)),
    lambda x: x[0, :5].clamp(min=1).ceil()[2],
]


@pytest.mark.parametrize("size", [(3, 5), (600, 700)])
@pytest.mark.parametrize("question", QUESTIONS)
def test_answers_are_those_of_zeros(question, size):
    expected = question(torch.zeros(size)).item()
    with FakeTensorMode(unknown_values="assume"):
        for _ in range(2):  # the second call finds the cache
            assert question(torch.randn(size, device="cuda")).item() == expected


def test_a_tensor_of_any_size_is_finite_and_so_is_zero_over_zero(mode):
    weight = torch.randn(2**17, 2**17, device="cuda")
    assert torch.isfinite(weight).all() and torch.isfinite(weight.sum() / weight.max())


def test_each_expert_gets_its_share(mode):
    chosen = torch.randn(4096, 64, device="cuda").softmax(-1).topk(2).indices
    assert {torch.where(chosen == expert)[0].numel() for expert in range(64)} == {128}
    assert all(first != second for first, second in chosen.tolist())
    counts = chosen.flatten().bincount()
    assert counts.tolist() == F.one_hot(chosen, 64).sum((0, 1)).tolist() == [128] * 64
    assert torch.histc(chosen.float(), 64, 0, 63).tolist() == [128] * 64
    assert len(chosen.unique()) == 64 and len(counts.repeat_interleave(counts)) == 8192
    with pytest.raises(UnknownValueError):
        materialize(chosen)


def test_drawn_integers_spread_over_their_range(mode):
    assert torch.randint(3, 7, (8,), device="cuda").tolist() == [3, 4, 5, 6] * 2
    assert sorted(torch.randperm(5, device="cuda").tolist()) == [0, 1, 2, 3, 4]


def test_a_mask_agrees_with_the_first_answer_about_it(mode):
    x = torch.randn(10, device="cuda")
    sized, counted = x > 0, x > 0
    assert (len(x[sized]), sized.sum().item(), len(x[~sized])) == (10, 10, 0)
    assert (counted.sum().item(), len(x[counted])) == (0, 0)


def test_later_answers_follow_a_callbacks():
    answers = iter([2.5, None, None, 3, None, None])
    with FakeTensorMode(unknown_values=lambda _: next(answers)):
        x = torch.randn(10, device="cuda")
        loss, mask = x.sum(), x > 0
        assert (loss.item(), bool(loss > 2), f"{loss * 2:.1f}") == (2.5, True, "5.0")
        assert (len(x[mask]), mask.sum().item(), len(x[~mask])) == (3, 3, 7)


@pytest.mark.parametrize("batch", [1, 3])
def test_beam_search_runs_to_its_length(mode, batch):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
    with torch.device("cuda"):
        model = transformers.LlamaForCausalLM(
            transformers.LlamaConfig(num_hidden_layers=1, **sizes)
        )
        prompts = torch.ones(batch, 4, dtype=torch.long)
    assert model.generate(prompts, num_beams=4, max_new_tokens=6).shape == (batch, 10)


def test_a_check_of_pytorch_passes_on_a_tensor_that_is_known_only_in_part(mode):
    x = torch.randn(8, device="cuda")
    x[0] = 1
    torch._check_tensor_all((x * x).sqrt() >= 0)


def test_answers_follow_from_a_tensor_that_is_known_only_in_part(mode):
    x = torch.randn(8, device="cuda")
    x[0] = 1
    assert (x[0] * 3).item() == 3 and not mode.assumptions
    assert x.exp().sum().clamp_min(1).long().item() >= 1
    inside = x * 2 < 5
    assert len(x[inside]) + len(x[~inside]) == 8


def test_cpu_tensors_of_unknown_values_have_addresses_that_tell_ties():
    with FakeTensorMode(unknown_values="assume"):
        one, other = (torch.randn(4, device="cuda").cpu() for _ in range(2))
        assert one.data_ptr() == one.view(2, 2).data_ptr() != other.data_ptr()
