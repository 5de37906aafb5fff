"""Work on weights can be saved at any size, and reading values costs no more than a real run."""

import io
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

from fake_tensor import FakeTensorMode, UnknownValueError, materialize

WEIGHT, A, B = torch.randn(64, 64), torch.randn(64, 2), torch.randn(2, 64)


def merged(device):
    return WEIGHT.to(device, copy=True).add_(A.to(device) @ B.to(device))


def quantized(device):
    weight = merged(device)
    return (weight / weight.abs().amax(1, keepdim=True) * 127).round().to(torch.int8)


def row_by_row(device):
    weight = merged(device)
    for step in range(3000):
        weight[step % 64] *= 1.001
    return weight


@pytest.mark.parametrize("edit", [merged, quantized, row_by_row])
def test_work_on_weights_is_saved_past_the_limit(edit):
    with FakeTensorMode(known_value_limit=100):
        weight = edit("cuda")
        with pytest.raises(UnknownValueError, match=r"known_value_limit.*fake_tensor\.materialize"):
            weight.sum().item()
        torch.save(weight, file := io.BytesIO())
    assert torch.equal(torch.load(io.BytesIO(file.getvalue()), "cpu"), edit("cpu"))
    assert torch.equal(materialize(weight), edit("cpu"))


def test_not_even_a_save_runs_a_network_past_the_limit():
    layer = nn.Linear(64, 64)
    with FakeTensorMode(known_value_limit=100):
        output = layer.cuda()(WEIGHT.cuda())
        output.sum().backward()
    for result in (output.relu(), layer.weight.grad):
        with pytest.raises(UnknownValueError, match="Raise known_value_limit"):
            materialize(result)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.full((2**15, 2**15), 3.0, device="cuda"),
        lambda: torch.empty(2**15, 2**15, device="cuda").fill_(3),
        lambda: torch.full_like(torch.empty(2**15, 2**15, dtype=torch.int8), 3),
    ],
)
def test_parts_of_a_huge_constant(make):
    with FakeTensorMode():
        x = make()
        x[5, 1] = 4
        assert x[5, :3].tolist() == [3, 4, 3] and x[-1, -1].item() == x[20000, 1].item() == 3


@pytest.fixture
def counted():
    """An operator that copies, and the list of the calls of its CPU kernel."""
    calls = []
    with torch.library._scoped_library("costly", "FRAGMENT") as library:
        library.define("copy(Tensor x) -> Tensor")
        library.impl("copy", lambda x: (calls.append(1), x.clone())[1], "CPU")
        library.impl("copy", torch.empty_like, "Meta")
        yield torch.ops.costly.copy, calls


def test_a_data_set_is_not_computed_again_for_each_batch(counted):
    copy, calls = counted
    with FakeTensorMode():
        data = copy(torch.ones(1000, 100)).cuda()
        assert [batch.sum().item() for batch in data.split(10)] == [1000] * 100
    assert len(calls) == 1


def average(kept, weight):
    kept[0].lerp_(weight.to(kept[0].device), 0.5)


@pytest.mark.parametrize("use", [average, lambda kept, weight: kept.append(weight.cuda().norm())])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_loop_over_checkpoints_lets_go_of_them(use, device):
    torch.save(torch.ones(2**22), file := io.BytesIO())
    loaded = []

    def note(storage, _location):
        loaded.append(StorageWeakRef(storage))
        return storage

    with FakeTensorMode(known_value_limit=2**20):
        kept = [torch.ones(2**22, device=device)]
        for _ in range(40):
            use(kept, torch.load(io.BytesIO(file.getvalue()), note))
    assert sum(not storage.expired() for storage in loaded) < 12
    assert materialize(kept[-1]).min() in (1, 2**11)


@pytest.mark.parametrize("total_size", [(), (2**18,)])
def test_a_running_sum_lets_go_of_its_batches(total_size):
    batches = []
    with FakeTensorMode():
        total = torch.zeros(total_size, device="cuda")
        for _ in range(300):
            batches.append(weakref.ref(array := np.ones(2**18, "f")))
            total += torch.from_numpy(array).cuda().sum_to_size(total_size)
        assert sum(batch() is not None for batch in batches) < 100
        assert total.sum().item() == 300 * 2**18
