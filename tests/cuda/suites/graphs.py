"""CUDA graphs and memory pools: what they keep, and what a capture refuses."""

import contextlib
import random
from functools import partial

import torch
from torch import nn

from tests.cuda import meter


def _figures():
    torch.cuda.empty_cache()
    return [torch.cuda.memory_allocated(), torch.cuda.memory_reserved()]


def _training_step():
    model = nn.Sequential(nn.Linear(2048, 8192), nn.GELU(), nn.Linear(8192, 2048)).cuda()
    x, graph = torch.zeros(4096, 2048, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model(x).sum().backward()
    graph.replay()
    yield _figures()
    model.zero_grad()
    yield _figures()
    del graph
    yield _figures()


def _shared_pool():
    x, pool = torch.zeros(2**24, device="cuda"), torch.cuda.graph_pool_handle()
    graphs = [torch.cuda.CUDAGraph() for _ in range(3)]
    for graph, shared in zip(graphs, [pool, pool, None], strict=True):
        with torch.cuda.graph(graph, shared):
            x.copy_(x.sin().cos())
        yield _figures()
    for graph in graphs:
        graph.reset()
        yield _figures()


def _memory_pool():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        kept = torch.zeros(2**24, device="cuda") + 1
    yield [*_figures(), pool.use_count(), len(pool.snapshot())]
    yield torch.cuda.memory_stats_as_nested_dict()["reserved_bytes_by_private_pools"][pool.id]
    del kept
    yield _figures()
    del pool
    yield _figures()


def _requests_in_a_capture(seed):
    """Some blocks go to another stream, and the device becomes full."""
    chance, side, live = random.Random(seed), torch.cuda.Stream(), []
    torch.cuda.set_per_process_memory_fraction(0.25)
    try:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            # A real capture begins by taking 8 KiB for the state of its generator.
            start = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
            for turn in range(200):
                action = chance.random()
                if action < 0.4 and live:
                    live.pop(chance.randrange(len(live)))
                elif action < 0.6 and live:
                    chance.choice(live).record_stream(
                        chance.choice([side, torch.cuda.current_stream()])
                    )
                else:
                    with contextlib.suppress(torch.OutOfMemoryError):
                        size = int(2 ** chance.uniform(16, 32))
                        live.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
                if turn % 20 == 0:
                    yield [
                        torch.cuda.memory_allocated() - start[0],
                        torch.cuda.memory_reserved() - start[1],
                    ]
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    live.clear()
    del graph
    yield _figures()


def _refusals():
    x, pinned = torch.zeros(4, device="cuda"), torch.zeros(4).pin_memory()
    for line in [
        lambda: x.sum().item(),
        lambda: x[x > 0],
        lambda: torch.ones(4).cuda(),
        lambda: torch.ones(4).to("cuda", non_blocking=True),
        lambda: x.copy_(pinned, non_blocking=True),
        lambda: x.to("cpu", non_blocking=True),
        lambda: x + torch.tensor(2.0),
        torch.cuda.synchronize,
    ]:
        try:
            with torch.cuda.graph(torch.cuda.CUDAGraph()):
                line()
            yield "captured"
        except RuntimeError:
            yield "refused"


def _question(story):
    def answer():
        with meter.machine():
            return [{"refusal": None} | {f"step {n}": each for n, each in enumerate(story())}]

    return {"once": answer}


def questions():
    stories = [_training_step, _shared_pool, _memory_pool, _refusals]
    seeded = {f"requests {n}": _question(partial(_requests_in_a_capture, n)) for n in range(4)}
    return {story.__name__[1:]: _question(story) for story in stories} | seeded
