"""torch.compile with Inductor. tests/cuda/suites/compiled.py compares its memory with CUDA's."""

import pytest
import torch
from torch import nn
from torch.nn.attention.flex_attention import flex_attention

from fake_tensor import FakeTensorMode, UnknownValueError, is_fake

pytest.importorskip("triton")
pytestmark = pytest.mark.filterwarnings("ignore")
MIB = 2**20


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    yield tmp_path
    torch._dynamo.reset()


def chain(x):
    return (x.sin() + x.cos() * x.exp()).relu()


def test_memory_is_that_of_the_fused_code_and_its_results_are_unknown(cache):
    with FakeTensorMode() as mode:
        x = torch.ones(4 * MIB, device="cuda")
        y = torch.compile(chain)(x)
        assert y.is_cuda and x[0] == 1
        with pytest.raises(UnknownValueError, match="compiled kernel"):
            y[0].item()
    assert mode.memory().peak_allocated // MIB == 32
    assert not list(cache.rglob("*.cubin"))


def test_a_graph_break_raises():
    def broken(x):
        torch._dynamo.graph_break()

    with FakeTensorMode(), pytest.raises(torch._dynamo.exc.Unsupported):
        torch.compile(broken, fullgraph=True)(torch.ones(2, device="cuda"))


def test_flex_attention_never_holds_the_scores():
    with FakeTensorMode() as mode:
        q = torch.randn(1, 32, 16384, 128, device="cuda", dtype=torch.bfloat16, requires_grad=True)
        torch.compile(flex_attention)(q, q, q).sum().backward()
    assert mode.memory().peak_allocated < 1024 * MIB


def test_nothing_is_tuned_and_weights_stay_known(cache):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Flatten(), nn.Linear(288, 30))
    weight = model[3].weight.tolist()
    with FakeTensorMode(gpu="H100"):
        compiled = torch.compile(model.cuda(), mode="max-autotune")
        for batch in (4, 4, 6):
            compiled(torch.ones(batch, 3, 8, 8, device="cuda")).sum().backward()
            model.zero_grad()
        assert model[3].weight.tolist() == weight
        with pytest.raises(UnknownValueError):
            model[1].running_mean.tolist()
    assert not [*cache.rglob("*.best_config"), *cache.glob("cache/*")]


def test_real_runs_and_the_mode_share_no_graph_or_kernel():
    x, compiled = torch.randn(64), torch.compile(chain)
    with FakeTensorMode():
        assert is_fake(compiled(x))
    torch._dynamo.utils.counters.clear()
    torch.testing.assert_close(compiled(x), chain(x))
    assert torch._dynamo.utils.counters["inductor"]["fxgraph_cache_miss"] == 1
    with FakeTensorMode():
        assert compiled(x).shape == x.shape
        torch._dynamo.reset()
        assert is_fake(compiled(x))


def test_a_template_writes_only_its_results():
    with FakeTensorMode():
        q = torch.ones(1, 1, 256, 64, device="cuda", dtype=torch.half, requires_grad=True)
        torch.compile(flex_attention)(q, q, q).backward(q)
        assert q[0, 0, 0, 0] == 1
        with pytest.raises(UnknownValueError):
            q.grad.tolist()


def test_compile_kernels_builds_inductors_too(cache):
    with FakeTensorMode(compile_kernels=True):
        torch.compile(lambda x: x.tanh() * 3)(torch.ones(1024, device="cuda"))
    assert len(list(cache.rglob("*.cubin"))) == 1


def test_reduce_overhead_keeps_a_pool_and_overwrites_its_outputs():
    with FakeTensorMode():
        compiled, x = torch.compile(chain, mode="reduce-overhead"), torch.ones(4 * MIB).cuda()
        outputs = [compiled(x) for _ in range(4)]
        with pytest.raises(RuntimeError, match="overwritten by a subsequent run"):
            outputs[0] + 1
        del outputs
        torch.cuda.empty_cache()
        pooled = [each for each in torch.cuda.memory_snapshot() if any(each["segment_pool_id"])]
        assert sum(each["total_size"] for each in pooled) >= 16 * MIB


def test_each_gpu_gets_code_of_its_own():
    graphs = []
    compiled = torch.compile(chain, backend=lambda graph, _: graphs.append(graph) or graph)
    for gpu in ("T4", "H100", "T4"):
        with FakeTensorMode(gpu=gpu):
            compiled(torch.ones(4, device="cuda"))
    assert len(graphs) == 2


def test_pooling_of_a_channels_last_tensor_compiles_in_inference_mode():
    pool = torch.compile(lambda x: torch.nn.functional.adaptive_avg_pool2d(x, 1))
    with FakeTensorMode(), torch.inference_mode():
        images = torch.randn(4, 8, 7, 7, device="cuda").to(memory_format=torch.channels_last)
        assert pool(images).shape == (4, 8, 1, 1)
