"""CUDA graphs and memory pools. tests/cuda/suites/graphs.py compares their memory with CUDA's."""

import pytest
import torch
from torch import nn

from fake_tensor import FakeTensorMode, UnknownValueError, UnsupportedOperatorError

MIB = 2**20


def is_known(tensor):
    try:
        tensor.tolist()
    except UnknownValueError as error:
        assert "CUDA graph" in str(error)
        return False
    return True


def test_each_replay_makes_what_it_writes_unknown():
    with FakeTensorMode():
        x, total, graph = torch.ones(4).cuda(), torch.zeros(4).cuda(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            assert torch.cuda.is_current_stream_capturing()
            on_host, y = torch.ones(2) * 2, x[:2] + 1
            total.add_(x)
        assert isinstance(graph, torch.cuda.CUDAGraph) and not is_known(y)
        y.zero_(), total.zero_()
        assert is_known(y) and is_known(total)
        graph.replay()
        assert [is_known(each) for each in (x, on_host, y, total)] == [True, True, False, False]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x.sum().item()", "stream is capturing"),
        ("x.nonzero()", "stream is capturing"),
        ("x.cpu()", "stream is capturing"),
        ("torch.tensor([1], device='cuda')", "stream is capturing"),
        ("torch.cuda.synchronize()", "stream is capturing"),
        ("torch.cuda.current_stream().synchronize()", "stream is capturing"),
        ("torch.cuda.current_stream().record_event().synchronize()", "stream is capturing"),
        ("torch.ones(4).to('cuda', non_blocking=True)", "unless the CPU tensor is pinned"),
    ],
)
def test_what_a_capture_forbids_is_refused(line, message):
    with FakeTensorMode(unknown_values="assume"):
        x, pinned = torch.ones(4, device="cuda"), torch.ones(4).pin_memory()
        with pytest.raises(RuntimeError, match=message), torch.cuda.graph(torch.cuda.CUDAGraph()):
            x.copy_(pinned, non_blocking=True)
            exec(line, {"torch": torch, "x": x})
        exec(line, {"torch": torch, "x": x})


def test_a_capture_that_is_left_open_ends_with_its_mode():
    with FakeTensorMode(), torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.CUDAGraph().capture_begin()
    with FakeTensorMode():
        assert torch.ones(2, device="cuda").sum() == 2


def test_misuse_is_named():
    with FakeTensorMode():
        graph = torch.cuda.CUDAGraph()
        with pytest.raises(RuntimeError, match="without a preceding successful capture"):
            graph.replay()
        with pytest.raises(RuntimeError, match="non-default stream"):
            graph.capture_begin()
        with pytest.raises(UnsupportedOperatorError, match="raw_cuda_graph"):
            graph.raw_cuda_graph()


def test_a_graph_keeps_its_pool_until_it_goes():
    with FakeTensorMode():
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            torch.empty(40 * MIB, dtype=torch.uint8, device="cuda")
        torch.cuda.empty_cache()
        [segment] = torch.cuda.memory_snapshot(graph.pool())
        assert segment["total_size"] == 40 * MIB
        del graph
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() == 0


def test_a_memory_pool_serves_only_its_own_requests():
    with FakeTensorMode():
        pool = torch.cuda.MemPool()
        with torch.cuda.use_mem_pool(pool):
            torch.empty(40 * MIB, dtype=torch.uint8, device="cuda")
            assert pool.use_count() == 2
        torch.empty(40 * MIB, dtype=torch.uint8, device="cuda")
        assert torch.cuda.memory_reserved() == 80 * MIB and len(pool.snapshot()) == 1


def test_graphed_callables_train():
    with FakeTensorMode(), torch.device("cuda"):
        model = torch.cuda.make_graphed_callables(nn.Linear(8, 4), (torch.ones(2, 8),))
        model(torch.ones(2, 8)).sum().backward()
        assert model.weight.grad.shape == (4, 8)


def test_the_accelerators_graph_captures_too():
    with FakeTensorMode():
        x, graph = torch.ones(4).cuda(), torch.accelerator.Graph()
        with torch.Stream(), graph:
            x.add_(1)
        x.zero_()
        graph.replay()
        assert not is_known(x)
