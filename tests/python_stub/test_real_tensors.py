"""Nothing in a mode loses a real tensor, and no later change to one passes for its old values."""

import copy
import ctypes

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from fake_tensor import (
    FakeTensorMode,
    RealTensorError,
    UnknownValueError,
    is_fake,
    materialize,
    restore,
)

pytestmark = pytest.mark.filterwarnings("ignore")


def assign(tensor, data):
    tensor.data = data


def quantize(layer):
    assign(layer.weight.requires_grad_(False), (layer.weight * 100).to(torch.int8))


def with_swaps(layer):
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        layer.to_empty(device="cuda")
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)


EDITS = {
    "computed data": lambda m: assign(m.weight, m.weight.data * 0.5),
    "other real data": lambda m: assign(m.weight, m.weight.data.t()),
    "other data twice": lambda m: [assign(m.weight, x) for x in (m.bias.data, m.shift + 1)],
    "quantized": lambda m: quantize(m.cuda()),
    "to_empty": lambda m: m.to_empty(device="cuda"),
    "to_empty by swaps": with_swaps,
    "to meta": lambda m: m.to("meta"),
    "new parameter": lambda m: setattr(m, "weight", nn.Parameter(m.weight.cuda() * 2)),
    "new parameter after a move": lambda m: setattr(m.cuda(), "bias", nn.Parameter(m.bias + 1)),
    "no parameter": lambda m: setattr(m, "bias", None),
    "deleted": lambda m: delattr(m, "shift"),
    "new buffer": lambda m: setattr(m, "shift", m.shift.cuda() + 1),
    "past the module": lambda m: m._buffers.update(shift=m.shift.cuda()),
    "assigned state": lambda m: m.load_state_dict(copy.deepcopy(m).state_dict(), assign=True),
    "new submodule": lambda m: setattr(m.cuda(), "extra", nn.Linear(2, 2, device="cuda")),
    "cached table": lambda m: [setattr(m, "length", 9), setattr(m, "table", torch.ones(9))],
    "pruned": lambda m: prune.l1_unstructured(m.cuda(), "weight", 2),
    "weight norm": lambda m: nn.utils.weight_norm(m.cuda()),
    "parametrized": lambda m: parametrizations.weight_norm(m.cuda()),
}


@pytest.mark.parametrize("edit", EDITS)
def test_restore_gives_back_the_module_that_went_in(edit):
    def facts(layer):
        state = layer.state_dict(keep_vars=True).items()
        return (
            type(layer),
            set(vars(layer)),
            [(k, x.data_ptr(), x.stride(), x.requires_grad) for k, x in state],
        )

    layer, x = nn.Linear(3, 3), torch.randn(3)
    layer.register_buffer("shift", torch.randn(3))
    before, output = facts(layer), layer(x).detach()
    with FakeTensorMode():
        EDITS[edit](layer)
    restore(layer)
    assert facts(layer) == before and torch.equal(layer(x), output)


def test_restore_leaves_nothing_fake():
    model = nn.Sequential(nn.Linear(3, 3), nn.Sequential(nn.Linear(3, 3)))
    first, inner = model[0], model[1][0]
    model.masks, first.table = {"own": torch.ones(1)}, None
    with FakeTensorMode():
        model.cuda()
        model[0] = nn.Sequential(first, nn.Linear(3, 3))
        model[1][0] = copy.deepcopy(inner)
        model.masks[8], first.table = torch.ones(8, device="cuda"), torch.arange(3)
        built = nn.Linear(3, 3)
    restore(model)
    assert (model[0], model[1][0], list(model.masks), first.table) == (first, inner, ["own"], None)
    assert not any(map(is_fake, model.parameters()))
    with pytest.raises(UnknownValueError, match="made inside a mode"):
        restore(built)


@pytest.mark.parametrize("derive", [torch.t, torch.Tensor.half, lambda w: w.flip(0)])
@pytest.mark.parametrize("past_the_module", [False, True])
def test_a_derived_buffer_keeps_its_own_values(derive, past_the_module):
    layer = nn.Linear(3, 3)
    expected = derive(layer.weight.detach()).clone()
    with FakeTensorMode():
        derived = derive(layer.cuda().weight.detach())
        if past_the_module:
            layer._buffers["derived"] = derived
        else:
            layer.register_buffer("derived", derived)
    restore(layer)
    assert not is_fake(layer.weight) and not is_fake(layer.derived)
    torch.testing.assert_close(layer.derived, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.apply_(lambda _: 2),
        lambda x: x.map_(x, lambda *_: 2),
        lambda x: x.map2_(x, x, lambda *_: 2),
        lambda x: x.untyped_storage().fill_(0),
        lambda x: x.untyped_storage().resize_(0),
        lambda x: x.untyped_storage().copy_(torch.UntypedStorage(8)),
    ],
)
def test_writes_without_an_operator_are_refused(write):
    real = torch.ones(2)
    with FakeTensorMode(), pytest.raises(RealTensorError):
        write(real)
    assert real.tolist() == [1, 1]


def fused_step(real):
    real.grad = torch.zeros_like(real).index_fill_(0, torch.tensor([12345]), 1)
    torch.optim.SGD([real], lr=1, fused=True).step()


def loaded(path, **options):
    torch.save(torch.ones(2**17), path)
    return torch.load(path, **options)


SOURCES = {
    "plain": lambda path: torch.ones(2**17),
    "loaded": loaded,
    "mapped": lambda path: loaded(path, mmap=True),
}
WRITES = [
    fused_step,
    lambda real: real.data[12345].zero_(),
    lambda real: real.numpy().put(12345, 0),
]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("write", WRITES)
def test_a_write_to_one_element_of_a_source_is_noticed(source, write, tmp_path):
    real = SOURCES[source](tmp_path / "weights.pt")
    with FakeTensorMode():
        moved = real.cuda()
    real.data_ptr()  # is no write
    assert materialize(moved).sum() == 2**17
    write(real)
    with pytest.raises(UnknownValueError, match="written to afterwards"):
        materialize(moved)


@pytest.mark.parametrize("take", [torch.tensor, lambda array: torch.from_numpy(array).clone()])
def test_a_copy_of_an_array_keeps_its_values(take):
    array = np.zeros(100_000, "f")
    with FakeTensorMode():
        copied = take(array)
    array[12345] = 1
    assert copied[12345].item() == 0


@pytest.mark.parametrize("source", SOURCES)
def test_a_write_through_an_earlier_pointer_is_noticed_and_not_assumed_away(source, tmp_path):
    real = SOURCES[source](tmp_path / "weights.pt")
    element = ctypes.c_float.from_address(real[12345].data_ptr())
    with FakeTensorMode(unknown_values="assume"):
        doubled = real * 2
        element.value = 0
        with pytest.raises(UnknownValueError, match="written to afterwards"):
            doubled.sum().item()


def test_a_batch_that_was_picked_from_an_array_keeps_its_values():
    array = np.ones((1000, 100), "f")
    with FakeTensorMode(known_value_limit=1000):
        batch = torch.from_numpy(array)[torch.tensor([3, 900])]
    array[:] = 2
    assert materialize(batch).sum() == 200


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("size", [0, 2**20])
def test_a_mapped_file_that_was_overwritten_is_an_error_and_no_crash(tmp_path, device, size):
    torch.save(torch.ones(2**17), path := tmp_path / "weights.pt")
    with FakeTensorMode():
        weight = torch.load(path, device, mmap=True).clone()
    path.write_bytes(bytes(size))
    with pytest.raises(UnknownValueError, match="file that was overwritten"):
        materialize(weight)
