"""Triton launches: they do nothing, and what they write becomes unknown."""

import pytest
import torch

from fake_tensor import FakeTensorMode, UnknownValueError

triton = pytest.importorskip("triton")
tl = triton.language
pytestmark = pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")


@triton.jit
def scale(source, weight, target, N: tl.constexpr = 16):
    at = tl.arange(0, N)
    tl.store(target + at, tl.load(source + at) * tl.load(weight + at))


@triton.jit
def product(a, b, c, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    tl.store(c + at, tl.dot(tl.load(a + at), tl.load(b + at)))


tuned = triton.autotune([triton.Config({"N": n}) for n in (8, 16)], key=[], cache_results=True)(
    scale
)


@torch.library.triton_op("test_triton::scale", mutates_args=["target"])
def scale_op(source: torch.Tensor, weight: torch.Tensor, target: torch.Tensor) -> None:
    torch.library.wrap_triton(scale)[(1,)](source.repeat(1024), weight, target)


def compiled(*tensors):
    torch.compile(lambda *args: scale[(1,)](*args, N=16), fullgraph=True)(*tensors)


LAUNCHES = {
    "plain": lambda *tensors: scale[(1,)](*tensors, num_warps=2),
    "grid function": lambda *tensors: scale[lambda meta: (16 // meta["N"],)](*tensors),
    "autotuned": lambda *tensors: tuned[(1,)](*tensors),
    "heuristics": lambda *tensors: triton.heuristics({"N": lambda _: 16})(scale)[(1,)](*tensors),
    "wrap_triton": lambda *tensors: torch.library.wrap_triton(scale)[(1,)](*tensors, N=16),
    "triton_op": scale_op,
    "warmed up": lambda *tensors: scale.warmup(*tensors, grid=(1,))[1, 1, 1](*tensors, 16),
    "torch.compile": compiled,
}


def ones(count=3):
    return [torch.ones(16, device="cuda") for _ in range(count)]


@pytest.mark.parametrize("compile_kernels", [False, True])
@pytest.mark.parametrize("launch", LAUNCHES.values(), ids=LAUNCHES)
def test_only_what_is_written_becomes_unknown(launch, compile_kernels):
    with FakeTensorMode(compile_kernels=compile_kernels):
        source, weight, target = ones()
        launch(source, weight, target)
        assert source.sum() == weight.sum() == 16
        with pytest.raises(UnknownValueError, match="compiled kernel"):
            target.tolist()


def test_a_launch_is_invisible_to_autograd_and_an_empty_grid_writes_nothing():
    with FakeTensorMode():
        tensors = [tensor.requires_grad_() for tensor in ones()]
        scale[(0,)](*tensors)
        assert tensors[2].sum() == 16
        scale[(1,)](*tensors)
        assert tensors[2]._version == 0 and tensors[2].is_leaf


def test_a_launch_works_after_the_mode():
    with FakeTensorMode():
        tensors = ones()
    scale[(1,)](*tensors)
    with pytest.raises(UnknownValueError):
        tensors[2].tolist()


def test_the_temporaries_of_a_triton_op_count():
    with FakeTensorMode() as mode:
        scale_op(*ones())
    assert mode.memory().peak_allocated == 3 * 512 + 1024 * 64


def test_a_cpu_tensor_is_refused_as_triton_refuses_it():
    with FakeTensorMode(), pytest.raises(ValueError, match=r"\(at 1\).*cpu tensor"):
        scale[(1,)](*ones(1), torch.ones(16), *ones(1))


def test_no_choice_is_left_for_a_real_run(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    with FakeTensorMode(gpu="L4", compile_kernels=True):
        tuned[(1,)](*ones())
    assert tuned.best_config.kwargs == {"N": 8}
    assert not tuned.cache and not scale.device_caches
    assert list(tmp_path.rglob("*.cubin")) and not list(tmp_path.rglob("*.autotune.json"))


def test_compiling_finds_a_kernel_that_does_not_build():
    with FakeTensorMode(compile_kernels=True), pytest.raises(triton.CompilationError, match="of 2"):
        scale[(1,)](*ones(), N=12)


def test_compiling_finds_a_kernel_that_needs_too_much_shared_memory():
    def launch(kernel, gpu, **options):
        with FakeTensorMode(gpu=gpu, compile_kernels=True):
            x = torch.empty(256, 256, dtype=torch.half, device="cuda")
            return kernel[(1,)](x, x, x, **options)

    with pytest.raises(triton.OutOfResources, match="shared memory"):
        launch(product, "A10G", SIZE=256, num_warps=32)
    configs = [triton.Config({"SIZE": size}, num_warps=32) for size in (256, 64)]
    launch(kernel := triton.autotune(configs, key=[])(product), "A10G")
    assert kernel.best_config is configs[1]


@triton.jit
def clear_each(table):
    tl.store(tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32)), 0.0)


def test_a_write_through_a_table_of_addresses_is_seen():
    with FakeTensorMode():
        listed, other = torch.ones(1, device="cuda"), torch.ones(1, device="cuda")
        clear_each[(1,)](torch.tensor([listed.data_ptr()], device="cuda"))
        assert other.item() == 1
        with pytest.raises(UnknownValueError, match="compiled kernel"):
            listed.item()
