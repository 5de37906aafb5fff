"""Collectives, DDP and FSDP2 on PyTorch's "fake" process group."""

import pytest
import torch
import torch.distributed as dist
from torch import nn

from fake_tensor import FakeTensorMode, UnknownValueError
from fake_tensor.testing import assert_on_device

RANKS = 4

if not dist.is_available():
    pytest.skip("this build has no torch.distributed", allow_module_level=True)


@pytest.fixture(autouse=True)
def mode():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", rank=0, world_size=RANKS, store=FakeStore())
    with FakeTensorMode() as entered:
        yield entered
    dist.destroy_process_group()


def test_a_tensor_that_is_received_does_not_keep_its_old_values():
    dist.recv(sizes := torch.zeros(2, device="cuda"), 1)
    with pytest.raises(UnknownValueError, match="c10d::recv_"):
        sizes.tolist()


def test_collectives_take_cuda_tensors():
    part, whole = torch.ones(2, device="cuda"), torch.empty(2 * RANKS, device="cuda")
    parts = [torch.empty_like(part) for _ in range(RANKS)]
    dist.all_reduce(part, async_op=True).wait()
    dist.broadcast(part, 0)
    dist.reduce(part, 0)
    dist.all_gather(parts, part)
    dist.all_gather_into_tensor(whole, part)
    dist.reduce_scatter_tensor(part, whole)
    dist.all_to_all_single(torch.empty_like(whole), whole)
    dist.scatter(part, parts)
    dist.gather(part, parts)
    dist.send(part, 1)
    dist.recv(part, 1)
    dist.barrier()
    assert_on_device([part, whole, parts], "cuda:0")


def test_functional_collectives_give_their_shapes():
    from torch.distributed import _functional_collectives as collectives

    whole = collectives.all_gather_tensor(torch.ones(2, 3, device="cuda"), 0, dist.group.WORLD)
    part = collectives.reduce_scatter_tensor(whole, "sum", 0, dist.group.WORLD) + 1
    assert (whole.shape, part.shape, part.device.type) == ((2 * RANKS, 3), (2, 3), "cuda")


def layers():
    return nn.Sequential(*(nn.Linear(512, 512, bias=False) for _ in range(16))).cuda()


def train(model):
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):  # DDP rebuilds its buckets in the second step
        optimizer.zero_grad()
        model(torch.randn(2, 512, device="cuda")).sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    return optimizer


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"gradient_as_bucket_view": True},
        {"find_unused_parameters": True},
        {"static_graph": True},
    ],
)
def test_ddp(options):
    model = nn.Sequential(layers(), nn.BatchNorm1d(512).cuda())
    train(nn.parallel.DistributedDataParallel(model, device_ids=[0], **options))
    assert_on_device([each.grad for each in model.parameters()], "cuda:0")
    assert all(each.grad.shape == each.shape for each in model.parameters())


@pytest.mark.skipif(torch.__version__ < "2.16", reason="its fake group is written in C++")
def test_ddp_with_synchronized_batch_norm_and_compressed_gradients():
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook

    with FakeTensorMode(unknown_values="assume"):
        model = nn.Sequential(layers(), nn.SyncBatchNorm(512).cuda())
        ddp = nn.parallel.DistributedDataParallel(model)
        ddp.register_comm_hook(None, fp16_compress_hook)
        train(ddp)
    assert all(each.grad.shape == each.shape for each in model.parameters())


def test_a_sharded_weight_is_initialized_on_the_device():
    from torch.distributed.fsdp import fully_shard

    layer = fully_shard(nn.Linear(8, 8, device="meta")).to_empty(device="cuda")
    before = torch.cuda.default_generators[0].get_offset()
    layer.reset_parameters()
    assert torch.cuda.default_generators[0].get_offset() > before


def test_fsdp2_keeps_only_its_shard(mode):
    from torch.distributed.fsdp import fully_shard

    model = layers()
    whole = mode.memory().allocated
    for module in (*model, model):
        fully_shard(module)
    optimizer = train(model)
    assert model[0].weight.grad.to_local().shape == (512 // RANKS, 512)
    # The weights, their gradients and the optimizer's two moments.
    assert len(optimizer.state) == 16
    torch._C._cuda_clearCublasWorkspaces()
    assert mode.memory().allocated == pytest.approx(4 * whole / RANKS, rel=0.02)


def test_collectives_join_the_ledger_with_what_a_ring_sends():
    from torch.distributed import _functional_collectives as collectives

    with FakeTensorMode(profile=True) as mode:
        part = torch.ones(2**20, dtype=torch.uint8, device="cuda")
        dist.all_reduce(part)
        collectives.all_gather_tensor(part, 0, dist.group.WORLD)
        dist.send(part, 1)
    sent = [row.bytes / 2**20 for row in mode.transfers if row.kind == "collective"]
    assert sent == [2 * (RANKS - 1) / RANKS, RANKS - 1, 1]
    assert mode.estimated_time().bytes_communicated == sum(sent) * 2**20
