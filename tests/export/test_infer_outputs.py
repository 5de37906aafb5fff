import copy
import dataclasses
import gc
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils import _pytree as pytree

import fake_tensor
from fake_tensor import FakeTensorMode, TensorSpec, infer_outputs


def network():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.ReLU(inplace=True))


def specs_of(tree):
    return pytree.tree_map_only(torch.Tensor, TensorSpec.of, tree)


@pytest.mark.parametrize(
    ("module", "x"),
    [
        (network(), torch.randn(2, 3, 8, 8).to(memory_format=torch.channels_last)),
        (nn.LSTM(4, 5, batch_first=True), torch.randn(2, 3, 4)),
        (nn.TransformerEncoderLayer(4, 2, 8), torch.randn(3, 2, 4)),
        (lambda x: {"rows": list(x), "kept": x[x > 2], "name": "x"}, torch.arange(6.0).view(2, 3)),
    ],
)
def test_gives_what_the_real_call_gives(module, x):
    assert infer_outputs(module, x) == specs_of(module(x))


@pytest.mark.parametrize("wrap", [lambda module: module, lambda module: lambda x: module(x)])
def test_leaves_no_trace(wrap):
    class Stateful(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = network()
            self.register_buffer("total", torch.zeros(()))
            self.history = []

        def forward(self, x):
            output = self.inner(x.mul_(2))
            self.total = self.total + output.sum()
            self.history.append(output)
            self.last = output
            output.sum().backward()
            return output + torch.randn((), generator=generator)

    generator = torch.Generator()
    module, x = Stateful(), torch.randn(2, 3, 8, 8)

    def state():
        return [module.state_dict(), x, torch.get_rng_state(), generator.get_state()]

    before = copy.deepcopy(state())
    assert infer_outputs(wrap(module), x).shape == (2, 4, 6, 6)
    torch.testing.assert_close(state(), before, rtol=0, atol=0)
    assert module.history == []
    assert not hasattr(module, "last")
    assert all(p.grad is None and not fake_tensor.is_fake(p) for p in module.parameters())


def test_holds_no_memory_and_leaves_known_values_known():
    with FakeTensorMode():
        module = network().cuda()
    x = torch.randn(2, 3, 8, 8)
    alive = weakref.ref(x.untyped_storage())
    spec = infer_outputs(lambda x: module(x.cuda()), x)
    del x
    gc.collect()
    assert alive() is None
    assert spec.device == torch.device("cuda:0")
    assert module[1].running_var.tolist() == [1.0] * 4


def test_a_move_inside_the_call_is_undone_also_after_an_error():
    module = network()
    with pytest.raises(RuntimeError, match="channels"):
        infer_outputs(
            lambda x: module(x).sum() + module.cuda()(x.cuda()[:, :2]), torch.ones(2, 3, 8, 8)
        )
    assert not any(map(fake_tensor.is_fake, module.state_dict().values()))
    assert not fake_tensor.is_fake(module(torch.ones(2, 3, 8, 8)))


def test_lazy_module_stays_lazy():
    module = nn.LazyLinear(3)
    assert infer_outputs(module, torch.ones(2, 5)).shape == (2, 3)
    assert module(torch.ones(2, 7)).shape == (2, 3)


@pytest.mark.parametrize(
    ("module_device", "input_device", "expected"),
    [
        ("meta", "meta", "meta"),
        ("meta", "cpu", "cpu"),
        ("meta", "cuda:2", "cuda:2"),
        ("cuda:1", "meta", "cuda:1"),
        ("cpu", "meta", "cpu"),
    ],
)
def test_meta_tensors_join_the_others(module_device, input_device, expected):
    with FakeTensorMode():
        module = network().to(module_device)
        x = torch.empty(2, 3, 8, 8, device=input_device)
    assert infer_outputs(module, x).device == torch.device(expected)
    assert fake_tensor.device_of(module) == torch.device(module_device)


def test_a_spec_is_received_on_the_modules_gpu_and_a_tensor_is_not():
    with FakeTensorMode():
        stage = nn.Linear(4, 2, device="cuda:1")
        x = torch.empty(3, 4, device="cuda:0")
        assert infer_outputs(stage, TensorSpec.of(x)).device == torch.device("cuda:1")
        with pytest.raises(RuntimeError, match="same device"):
            infer_outputs(stage, x)


def test_takes_keywords_and_dataclasses():
    @dataclasses.dataclass
    class Batch:
        x: object

    spec = TensorSpec.of(torch.empty(2, 3))
    result = infer_outputs(lambda *, batch, dim: Batch(batch.x.sum(dim)), batch=Batch(spec), dim=0)
    assert result == Batch(TensorSpec.of(torch.empty(3)))


def test_compiled_module_is_not_compiled():
    def backend(graph, inputs):
        raise AssertionError("compiled")

    module = torch.compile(network(), backend=backend)
    assert infer_outputs(module, torch.ones(2, 3, 8, 8)).shape == (2, 4, 6, 6)


@pytest.fixture
def group():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", rank=0, world_size=4, store=FakeStore())
    yield
    dist.destroy_process_group()


def test_ddp_trains_afterwards(group):
    module, x = nn.parallel.DistributedDataParallel(network()), torch.randn(2, 3, 8, 8)
    assert infer_outputs(module, x).shape == (2, 4, 6, 6)
    with module.no_sync():
        module(x).sum().backward()
    assert not fake_tensor.is_fake(module.module[0].weight.grad)


def test_fsdp2_gives_its_mixed_precision_before_and_after_a_real_call(group):
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    mesh = dist.init_device_mesh("cpu", (4,))
    module, x = nn.Sequential(nn.Linear(8, 6), nn.Linear(6, 4)), torch.randn(2, 8)
    for part in (*module, module):
        fully_shard(part, mesh=mesh, mp_policy=MixedPrecisionPolicy(param_dtype=torch.bfloat16))
    before = infer_outputs(module, x)
    output = module(x)
    output.sum().backward()
    assert not fake_tensor.is_fake(output)
    assert before == TensorSpec.of(output) == infer_outputs(lambda x: module(x), x)


def test_pipeline_examples_reach_the_last_gpu(build_dir):
    script = Path(__file__).parents[2] / "examples" / "pipeline.py"
    output = subprocess.check_output([sys.executable, script], text=True)
    assert output.endswith("sends [8, 512, 32000] torch.float32 on cuda:3\n")
    output = subprocess.check_output([build_dir / "examples" / "pipeline"], text=True)
    assert output.endswith("Float[32, 256, 28, 28] on cuda:3 and sends Float[32, 1000] on cuda:3\n")
