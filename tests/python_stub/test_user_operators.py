"""Users' own operators, and PyTorch's tracers and transforms on top of the mode."""

import pytest
import torch
from torch import nn
from torch._subclasses import fake_tensor as upstream
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._mode_utils import no_dispatch
from torch.utils.flop_counter import FlopCounterMode

from fake_tensor import (
    FakeTensorMode,
    UnknownValueError,
    UnsupportedOperatorError,
    is_fake,
    suspended,
)

CUDA = torch.device("cuda:0")


@pytest.fixture
def library():
    with torch.library._scoped_library("mine", "FRAGMENT") as scoped:
        yield scoped


@pytest.fixture
def x():
    with FakeTensorMode():
        yield torch.randn(4, 8, device="cuda")


def test_a_fake_kernel_may_come_late_and_choose_another_device(library, x):
    library.define("download(Tensor x) -> (Tensor, Tensor)")
    library.impl("download", lambda x: pytest.fail("the real kernel ran"), "CUDA")
    with pytest.raises(UnsupportedOperatorError, match=r'register_fake\("mine::download"\)'):
        torch.ops.mine.download(x)

    @torch.library.register_fake("mine::download", lib=library)
    def _(x):
        return torch.zeros(x.shape[0], device="cpu"), torch.empty(2, device=x.device)

    on_cpu, on_cuda = torch.ops.mine.download(x)
    assert (on_cpu.shape, on_cpu.device.type, on_cuda.device) == ((4,), "cpu", CUDA)
    with pytest.raises(UnknownValueError, match="mine::download"):
        on_cpu.tolist()


def test_what_a_user_operator_writes_becomes_unknown(library):
    library.define("scramble(Tensor(a!) x) -> ()")
    torch.library.register_fake("mine::scramble", lambda x: None, lib=library)
    with FakeTensorMode(), pytest.raises(UnknownValueError, match="mine::scramble"):
        torch.ops.mine.scramble(known := torch.ones(2))
        known.tolist()


def test_a_data_dependent_fake_kernel_follows_the_policy(library, x):
    library.define("some(Tensor x) -> Tensor")

    @torch.library.register_fake("mine::some", lib=library)
    def _(x):
        return x.new_empty(torch.library.get_ctx().new_dynamic_size(max=x.numel()))

    with pytest.raises(UnknownValueError, match="mine::some"):
        torch.ops.mine.some(x)
    with FakeTensorMode(unknown_values="assume"):
        assert torch.ops.mine.some(x).shape == (32,)


def test_a_size_with_no_upper_bound_is_assumed_too(library, x):
    library.define("outliers(Tensor x) -> Tensor")

    @torch.library.register_fake("mine::outliers", lib=library)
    def _(x):
        return x.new_empty(torch.library.get_ctx().new_dynamic_size())

    with pytest.raises(UnknownValueError, match="no upper bound"):
        torch.ops.mine.outliers(x)
    with FakeTensorMode(unknown_values="assume"):
        assert torch.ops.mine.outliers(x).shape == x.shape[-1:]


def test_roi_align(x):
    torchvision = pytest.importorskip("torchvision")
    images = torch.randn(2, 3, 9, 9, device="cuda", requires_grad=True)
    pooled = torchvision.ops.roi_align(images, torch.zeros(5, 5, device="cuda"), 2)
    pooled.sum().backward()
    assert (pooled.shape, pooled.device, images.grad.device) == ((5, 3, 2, 2), CUDA, CUDA)


def test_a_custom_autograd_function(x):
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, gradient):
            return torch.full(gradient.shape, 2.0, device=gradient.device) * gradient

    Twice.apply(x.requires_grad_()).sum().backward()
    assert x.grad.unique().tolist() == [2]


def test_higher_order_operators(x):
    class Branch(nn.Module):
        def forward(self, x, flag):
            with torch.autocast("cuda", torch.half):
                x = x @ x.t()
            return torch.cond(flag, lambda x: x + 1, lambda x: x - 1, (x,))

    flag = torch.tensor(True, device="cuda")
    exported = torch.export.export(Branch(), (x, flag)).module()
    assert Branch()(x, flag).dtype == exported(x, flag).dtype == torch.half
    with suspended():
        assert torch.ops.higher_order.cond(True, torch.sin, torch.cos, (x,)).device == CUDA


def test_flop_counter(x):
    with FlopCounterMode(display=False) as counter:
        nn.Linear(8, 3, device="cuda")(x)
    assert counter.get_total_flops() == 2 * 4 * 8 * 3


def test_vmap_and_grad(x):
    gradients = torch.func.vmap(torch.func.grad(lambda row: row.sin().sum()))(x)
    assert (is_fake(gradients), gradients.shape, gradients.device) == (True, x.shape, CUDA)


@pytest.mark.parametrize("tracing_mode", ["real", "fake", "symbolic"])
def test_make_fx(x, tracing_mode):
    graph = make_fx(lambda x: x.relu().t() + torch.tensor(1.0), tracing_mode=tracing_mode)(x)
    assert graph.graph.output_node().args[0].meta["val"].device == CUDA
    assert graph(x).shape == (8, 4)


def test_run_decompositions(x):
    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8)).cuda().eval()
    program = torch.export.export(model, (x,)).run_decompositions()
    assert torch.ops.aten.addmm.default in {node.target for node in program.graph.nodes}
    assert program.module()(x).device == CUDA


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_compile(x, backend):
    torch.compiler.reset()
    model = nn.Sequential(nn.Linear(8, 3), nn.ReLU()).cuda()
    y = torch.compile(model, backend=backend, fullgraph=True)(x)
    y.sum().backward()
    assert (is_fake(y), y.device, model[0].weight.grad.device) == (True, CUDA, CUDA)


def test_compile_of_real_code_is_not_disturbed():
    def patched_methods(x):
        return x.new_tensor([1.0]) + x.new(2).zero_() + torch.cuda.is_available()

    with FakeTensorMode():
        pass
    x = torch.ones(2)
    compiled = torch.compile(patched_methods, backend="eager", fullgraph=True)
    assert torch.equal(compiled(x), patched_methods(x))


@pytest.mark.parametrize("name", ["FakeTensorMode", "CppFakeTensorMode"])
def test_pytorchs_own_fake_modes(x, name):
    if not hasattr(upstream, name):
        pytest.skip(f"this torch has no {name}")
    with getattr(upstream, name)() as theirs:
        y = theirs.from_tensor(x).t() + torch.ones(4, device="cuda")
        assert (upstream.is_fake(y), is_fake(y), y.device) == (True, False, CUDA)
    assert not upstream.is_fake(x) and is_fake(torch.ones(1, device="cuda") + x)


def test_no_dispatch_does_not_reach_the_real_kernels(x):
    on_cpu = x.cpu()
    with no_dispatch():
        assert is_fake(on_cpu + 1)


def operator(library, kernel, fake_kernel=torch.empty_like, schema="(Tensor x) -> Tensor"):
    library.define("op" + schema)
    library.impl("op", kernel, "CPU")
    if fake_kernel is not None:
        library.impl("op", fake_kernel, "Meta")
    return torch.ops.mine.op


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_cpu_kernel_gives_known_values(library, device):
    double = operator(library, lambda x: torch.from_numpy(x.numpy() * 2))
    with FakeTensorMode():
        assert double(torch.arange(3, device=device)).tolist() == [0, 2, 4]


def test_a_write_counts_once_although_the_fake_kernel_makes_it_too(library):
    def increment(x):
        x.add_(1)

    op = operator(library, increment, increment, "(Tensor(a!) x) -> ()")
    with FakeTensorMode():
        op(x := torch.zeros(2, device="cuda"))
        assert x.tolist() == [1, 1]


def test_a_cpu_kernel_alone_serves_known_cpu_tensors(library):
    op = operator(library, lambda x: x[x > 0], fake_kernel=None)
    with FakeTensorMode():
        assert op(torch.arange(3)).tolist() == [1, 2]
        with pytest.raises(UnsupportedOperatorError, match="register_fake"):
            op(torch.arange(3, device="cuda"))


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (lambda x: x.zero_() + torch.rand(2), "draws random numbers"),
        (lambda x: 1 / 0, "ZeroDivisionError"),
        (lambda x: x[:1].clone(), "in these sizes"),
    ],
)
def test_a_kernel_that_misbehaves_harms_nothing(library, kernel, cause):
    op, real, state = operator(library, kernel), torch.ones(2), torch.get_rng_state()
    with FakeTensorMode(), pytest.raises(UnknownValueError, match=cause):
        op(real).tolist()
    assert real.tolist() == [1, 1] and torch.equal(torch.get_rng_state(), state)


def test_a_value_outlives_its_operator_as_an_error():
    with torch.library._scoped_library("mine", "FRAGMENT") as scoped, FakeTensorMode():
        result = operator(scoped, torch.clone)(torch.ones(2, device="cuda"))
    with pytest.raises(UnknownValueError, match="unloaded"):
        result.tolist()
