"""The stand-in for NCCL, where values are computed. Three processes serve as ranks for all tests.

The oracle for values is the real Gloo, on the same tensors on the CPU.
"""

import copy
import re
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch
import torch.distributed as dist
from torch import nn

from fake_tensor import FakeTensorMode

SIZE = 3

if not dist.is_available():
    pytest.skip("this build has no torch.distributed", allow_module_level=True)


def be_rank(rank, file, program, *arguments):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", init_method=f"file://{file}", rank=rank, world_size=SIZE)
    try:
        return program(rank, *arguments)
    except (RuntimeError, ValueError, TypeError) as error:
        return f"{type(error).__name__}: {error}"
    finally:
        dist.destroy_process_group()


@pytest.fixture(scope="module")
def on_ranks(tmp_path_factory):
    """Gives what each rank returned, or its error as text."""
    spawn = torch.multiprocessing.get_context("spawn")
    with (
        FakeTensorMode(devices=SIZE, compute_values=True),
        ProcessPoolExecutor(SIZE, spawn) as pool,
    ):

        def run(*call):
            file = tmp_path_factory.mktemp("ranks") / "store"
            jobs = [pool.submit(be_rank, rank, file, *call) for rank in range(SIZE)]
            return [job.result(300) for job in jobs]

        yield run


def every_collective(rank, device, group, length):
    def own(count=length):
        return (torch.arange(count) % 5 + 1.0).to(device) * (rank + 2)

    def blanks(count=SIZE):
        return [torch.zeros(length, device=device) for _ in range(count)]

    found = {}
    for op in ("SUM", "PRODUCT", "MIN", "MAX"):
        dist.all_reduce(found.setdefault(op, own()), getattr(dist.ReduceOp, op), group)
    dist.all_reduce(found.setdefault("async", own()), group=group, async_op=True).wait()
    dist.reduce(total := own(), 1, group=group)
    found["reduce"] = total * (rank == 1)
    dist.broadcast(found.setdefault("broadcast", own()), 2, group)
    dist.all_gather(found.setdefault("all_gather", blanks()), own(), group)
    dist.all_gather_into_tensor(found.setdefault("whole", torch.cat(blanks())), own(), group)
    dist.gather(own(), found.setdefault("gather", blanks(SIZE * (rank == 1))) or None, 1, group)
    pieces = list(own(SIZE * length).chunk(SIZE))
    dist.scatter(found.setdefault("scatter", own()), pieces if rank == 2 else None, 2, group)
    share = found["reduce_scatter"] = own()
    dist.reduce_scatter_tensor(share, own(SIZE * length), group=group)
    uneven = found["all_to_all"] = own(SIZE * (rank + 1))
    dist.all_to_all_single(uneven, own(6), [rank + 1] * SIZE, [1, 2, 3], group)
    ring = [
        dist.P2POp(dist.isend, own(), (rank + 1) % SIZE, group),
        dist.P2POp(dist.irecv, found.setdefault("ring", own()), (rank - 1) % SIZE, group),
    ]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    return found


def compare_with_gloo(rank, length):
    expected = every_collective(rank, "cpu", dist.new_group(backend="gloo"), length)
    found = every_collective(rank, "cuda", None, length)
    torch.testing.assert_close(found, expected, check_device=False)
    dist.all_gather_object(objects := [None] * SIZE, "x" * rank)
    return dist.get_backend(), objects


@pytest.mark.parametrize("length", [4, 2**19], ids=["through the store", "through gloo"])
def test_collectives_give_the_values_of_gloo(on_ranks, length):
    assert on_ranks(compare_with_gloo, length) == [("nccl", ["", "x", "xx"])] * SIZE


def train(rank, wrap):
    from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

    torch.manual_seed(0)
    alone = nn.Sequential(nn.Linear(6, 9), nn.Tanh(), nn.Linear(9, 3))
    data, model = torch.randn(2 * SIZE, 6), copy.deepcopy(alone).cuda()
    if wrap == "fsdp2":
        fully_shard(model[0])
    wrappers = {"ddp": nn.parallel.DistributedDataParallel, "fsdp": FullyShardedDataParallel}
    model = wrappers.get(wrap, fully_shard)(model)
    for each, x in ((alone, data), (model, data.chunk(SIZE)[rank].cuda())):
        optimizer = torch.optim.SGD(each.parameters(), lr=0.5)
        for _ in range(3):
            optimizer.zero_grad()
            each(x).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(model(data.cuda()).cpu(), alone(data))
    return "same"


@pytest.mark.parametrize("wrap", ["ddp", "fsdp", "fsdp2"])
def test_parallel_training_learns_what_one_process_does(on_ranks, wrap):
    assert on_ranks(train, wrap) == ["same"] * SIZE


def gpu(count=4, dtype=torch.float32):
    return torch.ones(count, dtype=dtype, device="cuda")


HANGS = {
    "kind": (lambda: dist.all_reduce(gpu()), lambda: dist.broadcast(gpu(), 0)),
    "size": (lambda: dist.all_reduce(gpu()), lambda: dist.all_reduce(gpu(5))),
    "dtype": (lambda: dist.all_reduce(gpu()), lambda: dist.all_reduce(gpu(4, torch.int32))),
    "operation": (
        lambda: dist.all_reduce(gpu()),
        lambda: dist.all_reduce(gpu(), dist.ReduceOp.MAX),
    ),
    "root": (lambda: dist.broadcast(gpu(), 0), lambda: dist.broadcast(gpu(), 1)),
}


def disagree(rank, name):
    HANGS[name][rank == 1]()


@pytest.mark.parametrize("name", HANGS)
def test_ranks_that_disagree_are_all_told_with_their_lines(on_ranks, name):
    for error in on_ranks(disagree, name):
        assert "a real job would hang" in error and "rank 1 calls" in error
        assert len(re.findall(r"test_backend\.py:\d+", error)) == 2


def leave_early(rank):
    return dist.all_reduce(gpu()) if rank != 2 else "left"


def test_a_rank_that_has_left_is_not_waited_for(on_ranks):
    *errors, _ = on_ranks(leave_early)
    assert all("waits for rank 2, which has destroyed that group" in x for x in errors)


def all_receive_first(rank):
    dist.recv(gpu(), (rank + 1) % SIZE)


def test_a_circle_of_waits_is_found(on_ranks):
    errors = on_ranks(all_receive_first)
    assert all("would hang" in x for x in errors)
    assert any(x.count("is in recv of 4 Float") == SIZE for x in errors)


def read_before_wait(_rank):
    dist.all_reduce(x := gpu(), async_op=True)
    return x.sum().item()


def test_the_result_of_an_asynchronous_collective_needs_its_wait(on_ranks):
    assert all("Call wait() on the collective" in x for x in on_ranks(read_before_wait))


REFUSED = {
    "device type cpu": lambda: dist.all_reduce(torch.ones(2)),
    "must be contiguous": lambda: dist.all_reduce(gpu().view(2, 2).t()),
    "not supported for NCCL": lambda: dist.all_reduce(gpu(2, torch.int16)),
    "BAND with NCCL": lambda: dist.all_reduce(gpu(2, torch.int32), dist.ReduceOp.BAND),
    "input_size * comm_size": lambda: dist.all_gather_into_tensor(gpu(5), gpu(2)),
    "GLOO": lambda: dist.monitored_barrier(),
    "Duplicate GPU": lambda: dist.all_reduce(torch.ones(2, device="cuda:0")),
}


def be_refused(_rank, cause):
    REFUSED[cause]()


@pytest.mark.parametrize("cause", REFUSED)
def test_it_refuses_what_nccl_does(on_ranks, cause):
    assert all(cause.lower() in error.lower() for error in on_ranks(be_refused, cause))
