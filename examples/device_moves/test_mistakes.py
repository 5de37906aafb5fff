"""Three mistakes that pass every test on a CPU, and the tests that catch them with no GPU.

Each test shows the faulty code failing and the mended code passing. Run it with pytest.
"""

import pytest
import torch
from torch import Tensor, nn

from fake_tensor.testing import assert_no_transfers, assert_on_device

pytestmark = pytest.mark.usefixtures("fake_cuda")


class Scaled(nn.Module):
    def __init__(self, mended: bool) -> None:
        super().__init__()
        self.linear = nn.Linear(8, 8)
        if mended:
            self.register_buffer("scale", torch.ones(8))
        else:
            self.scale = torch.ones(8)


def test_a_tensor_that_is_no_buffer_stays_behind() -> None:
    with pytest.raises(AssertionError, match="scale is on cpu.*register_buffer"):
        assert_on_device(Scaled(mended=False).cuda(), "cuda:0")

    assert_on_device(Scaled(mended=True).cuda(), "cuda:0")


class Accumulator(nn.Module):
    def __init__(self, mended: bool) -> None:
        super().__init__()
        self.mended = mended

    def forward(self, steps: Tensor) -> Tensor:
        state = torch.zeros(8, device=steps.device) if self.mended else torch.zeros(8)
        for step in steps:
            state = state + step
        return state


def test_a_factory_with_no_device_meets_cuda_tensors() -> None:
    steps = torch.randn(5, 8, device="cuda")

    with pytest.raises(RuntimeError, match="Expected all tensors to be on the same device"):
        Accumulator(mended=False)(steps)

    assert_on_device(Accumulator(mended=True)(steps), "cuda:0")


def total_loss(model: nn.Module, batches: Tensor, mended: bool) -> Tensor | float:
    total: Tensor | float = 0.0
    for batch in batches:
        loss = model(batch).square().mean()
        total = total + (loss.detach() if mended else loss.item())
    return total


# The loss of random weights is unknown. With "assume", item() answers and the loop goes on.
@pytest.mark.fake_cuda(unknown_values="assume")
def test_item_in_a_hot_loop_stalls_the_gpu() -> None:
    model = nn.Linear(8, 8, device="cuda")
    batches = torch.randn(100, 4, 8, device="cuda")

    with pytest.raises(AssertionError, match=r"test_mistakes.py:\d+: .* waits for cuda:0 \(100 "):
        with assert_no_transfers():
            total_loss(model, batches, mended=False)

    with assert_no_transfers():
        total_loss(model, batches, mended=True)
