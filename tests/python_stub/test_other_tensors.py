"""Sparse, quantized and wrapper tensors, against real ones on the CPU."""

import copy
import io

import pytest
import torch
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor

import fake_tensor
from fake_tensor import FakeTensorMode, UnknownValueError, is_fake, materialize
from fake_tensor.testing import assert_on_device

pytestmark = pytest.mark.filterwarnings("ignore")
DENSE = torch.tensor([[0, 1, 0, 2], [3, 0, 0, 0], [0, 0, 0, 0], [0, 4, 5, 0.0]])
LAYOUTS = [{"layout": each} for each in (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)]
LAYOUTS += [{"layout": x, "blocksize": (2, 2)} for x in (torch.sparse_bsr, torch.sparse_bsc)]
same = torch.testing.assert_close


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_sparse_tensor_moves_converts_and_saves(layout):
    real, stream = DENSE.to_sparse(**layout), io.BytesIO()
    with FakeTensorMode() as mode:
        moved, made = real.to("cuda:1"), DENSE.cuda().to_sparse(**layout)
        assert mode.memory(1).allocated == 512 * (2 if real.is_sparse else 3)
        assert len([row for row in mode.transfers if row.destination.index == 1]) == 1
        torch.save(made, stream)
    for fake in (moved, made, copy.deepcopy(made)):
        assert is_fake(fake) and fake.is_cuda and "fake=True" in repr(fake)
        same(materialize(fake), real)
        same((-fake * 2).to_dense().cpu(), -2 * DENSE)
    stream.seek(0)
    same(torch.load(stream, "cpu"), real)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_large_product_and_its_gradient_take_no_real_memory(layout):
    nodes = 2**22
    with FakeTensorMode(unknown_values="assume"), torch.device("cuda"):
        edges = torch.randint(nodes, (2, 2**16))
        graph = torch.sparse_coo_tensor(edges, torch.rand(2**16), (nodes, nodes)).to_sparse(
            layout=layout
        )
        features = torch.randn(nodes, 512, requires_grad=True)
        torch.sparse.mm(graph, features).sum().backward()
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            graph @ features[1:]
    assert features.grad.shape == features.shape


def test_the_count_of_stored_elements_follows_the_policy():
    with FakeTensorMode(), pytest.raises(UnknownValueError):
        torch.randn(3, 3, device="cuda").to_sparse()
    with FakeTensorMode(unknown_values="assume"):
        assert torch.randn(3, 3, device="cuda").to_sparse()._nnz() == 9


@pytest.mark.parametrize(
    "optimizer", [torch.optim.SparseAdam, torch.optim.SGD, torch.optim.Adagrad]
)
@pytest.mark.parametrize("layer", [nn.Embedding, nn.EmbeddingBag])
def test_sparse_gradients_train_as_on_the_cpu(layer, optimizer):
    def train(table):
        stepper = optimizer(table.parameters(), lr=0.1)
        for ids in ([[1, 2, 2]], [[2, 7, 9]]):
            table(torch.tensor(ids, device=table.weight.device)).square().sum().backward()
            stepper.step()
        return table.weight.grad.coalesce()

    table = layer(10, 4, sparse=True)
    with FakeTensorMode():
        fake = copy.deepcopy(table).cuda()
        gradient = train(fake)
    same(materialize(gradient), train(table))
    same(materialize(fake.weight), table.weight)


def test_a_sparse_parameter_is_neither_written_nor_lost():
    module = nn.ParameterList([nn.Parameter(DENSE.to_sparse())])
    with FakeTensorMode(), torch.no_grad():
        with pytest.raises(fake_tensor.RealTensorError):
            module[0].mul_(2)
        module.cuda()[0].mul_(2)
    fake_tensor.restore(module)
    same(module[0].to_dense(), DENSE)


QUANTIZERS = [
    lambda x: torch.quantize_per_tensor(x, 0.3, 2, torch.quint8),
    lambda x: torch.quantize_per_channel(
        x, torch.linspace(0.1, 1, 4).to(x.device), torch.arange(4).to(x.device), 0, torch.qint8
    ),
]


@pytest.mark.parametrize("quantize", QUANTIZERS)
def test_a_quantized_tensor_is_made_moved_viewed_and_saved(quantize):
    real, stream = quantize(DENSE), io.BytesIO()
    with FakeTensorMode():
        made, moved = quantize(DENSE.cuda()), real.cuda()
        unknown = quantize(torch.randn(4, 4, device="cuda"))
        torch.save(made, stream)
        stream.seek(0)
        loaded = torch.load(stream)
    for fake in (made, moved, loaded, made.clone()):
        assert is_fake(fake) and fake.is_cuda and fake.qscheme() == real.qscheme()
        assert torch.equal(materialize(fake), real)
        same(fake[1:3].dequantize().cpu(), real[1:3].dequantize())
        same(fake.int_repr().cpu(), real.int_repr())
    assert unknown.dequantize().shape == (4, 4)
    with pytest.raises(UnknownValueError, match="randn"):
        materialize(unknown)


def test_quantization_aware_training_with_the_default_observers():
    from torch.ao import quantization

    model = nn.Sequential(quantization.QuantStub(), nn.Conv2d(3, 4, 3), nn.ReLU())
    model.qconfig = quantization.get_default_qat_qconfig("x86")
    model, x = quantization.prepare_qat(model), torch.randn(2, 3, 8, 8)
    with FakeTensorMode():
        output = copy.deepcopy(model).cuda()(x.cuda())
        output.sum().backward()
    same(materialize(output), model(x))


def test_the_functions_see_through_a_wrapper():
    module = nn.ParameterList([nn.Parameter(TwoTensor(DENSE.clone(), DENSE.clone()))])
    assert fake_tensor.infer_outputs(lambda x: x @ x, module[0]).shape == (4, 4)
    with FakeTensorMode():
        module.cuda()
    assert is_fake(module[0]) and fake_tensor.device_of(module) == torch.device("cuda:0")
    assert_on_device(module, "cuda")
    same(materialize(module[0]).b, DENSE)
    fake_tensor.restore(module)
    assert not is_fake(module[0]) and module[0].device.type == "cpu"
    same(module[0].a, DENSE)


def test_the_functions_see_through_a_jagged_tensor():
    with FakeTensorMode():
        nested = torch.nested.nested_tensor([DENSE, DENSE[:1]], layout=torch.jagged).cuda() * 2
    assert is_fake(nested) and fake_tensor.infer_outputs(torch.relu, nested).shape == (5, 4)
    assert_on_device(nested, "cuda")
    same(materialize(nested).unbind()[1], 2 * DENSE[:1])


def test_a_recurrent_layer_makes_its_state_after_the_mode():
    with FakeTensorMode():
        lstm, x = nn.LSTM(3, 4).cuda(), torch.randn(5, 2, 3, device="cuda")
    assert lstm(x)[0].shape == (5, 2, 4)


def test_a_pinned_literal_is_pinned():
    with FakeTensorMode():
        assert [torch.tensor([1], pin_memory=pin).is_pinned() for pin in (True, False)] == [1, 0]


@pytest.mark.parametrize("scramble", [False, True])
def test_a_sobol_sequence_is_the_real_one(scramble):
    def draws():
        engine = torch.quasirandom.SobolEngine(3, scramble, seed=1)
        return torch.cat([engine.draw(3), engine.fast_forward(2).draw(2)])

    with FakeTensorMode():
        fake = draws()
    same(materialize(fake), draws())
