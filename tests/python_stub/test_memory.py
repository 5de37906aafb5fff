"""The memory ledger."""

import random
import threading
import weakref

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fake_tensor import FakeTensorMode, Gpu

MIB = 2**20


def take(size, device="cuda"):
    return torch.empty(size, dtype=torch.uint8, device=device)


@pytest.mark.parametrize(
    ("size", "allocated", "reserved"),
    [
        (0, 0, 0),
        (1, 512, 2 * MIB),
        (MIB, MIB, 2 * MIB),
        (MIB + 1, MIB + 512, 20 * MIB),
        (10 * MIB, 10 * MIB, 10 * MIB),
        (10 * MIB + 1, 10 * MIB + 512, 12 * MIB),
        (11 * MIB, 12 * MIB, 12 * MIB),  # the rest would be too small to split off
    ],
)
def test_requests_are_rounded_into_segments(size, allocated, reserved):
    with FakeTensorMode():
        kept = take(size)
        assert (torch.cuda.memory_allocated(), torch.cuda.memory_reserved()) == (
            allocated,
            reserved,
        )
        del kept
        assert (torch.cuda.memory_allocated(), torch.cuda.memory_reserved()) == (0, reserved)
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() == 0


def test_memory_follows_the_storage_even_after_the_mode():
    with FakeTensorMode() as mode:
        view = take(MIB, "cuda:1")[:1].add_(1)
        torch.ones(MIB)
    assert mode.memory("cuda:1").allocated == MIB and mode.memory(0).peak_allocated == 0
    del view
    assert mode.memory(1) == (0, MIB, 2 * MIB, 2 * MIB)
    for device in (8, -1, "cpu"):
        with pytest.raises(ValueError, match="memory"):
            mode.memory(device)


def test_resizing_reaches_the_ledger():
    with FakeTensorMode():
        tensor = take(512).resize_(1024)
        assert torch.cuda.memory_allocated() == 1024
        torch.add(take(2048), 1, out=tensor.resize_(0))
        assert torch.cuda.memory_allocated() == 2048
        tensor.untyped_storage().resize_(0)
        assert torch.cuda.memory_allocated() == 0
        tensor.untyped_storage().resize_(4096)
        assert torch.accelerator.memory_allocated() == 4096


def test_a_reset_leaves_the_modes_own_peak():
    with FakeTensorMode() as mode:
        take(4 * MIB)
        torch.cuda.reset_peak_memory_stats()
        take(MIB)
        assert torch.cuda.max_memory_allocated() == MIB
        assert "Allocated memory" in torch.cuda.memory_summary()
        assert torch.cuda.mem_get_info() == (mode.gpu.memory - (512 + 22) * MIB, mode.gpu.memory)
    assert mode.memory().peak_allocated == 4 * MIB


def test_a_stream_does_not_reuse_the_cache_of_another():
    with FakeTensorMode():
        take(20 * MIB)
        take(20 * MIB)
        assert torch.cuda.memory_reserved() == 20 * MIB
        with torch.cuda.stream(torch.cuda.Stream()):
            take(20 * MIB)
        assert torch.cuda.memory_reserved() == 40 * MIB


@pytest.mark.parametrize(
    "options", [{"memory_limit": 100 * MIB}, {"memory_limit": "gpu", "gpu": Gpu((8, 0), 100 * MIB)}]
)
def test_a_full_device_gives_back_its_cache_and_then_raises(options):
    with FakeTensorMode(**options):
        take(60 * MIB)
        kept = take(80 * MIB)
        assert torch.cuda.memory_reserved() == 80 * MIB
        with pytest.raises(torch.OutOfMemoryError, match="Tried to allocate 80.00 MiB"):
            kept + 1
        with pytest.raises(torch.OutOfMemoryError):
            kept.untyped_storage().resize_(90 * MIB)
        assert kept.untyped_storage().nbytes() == torch.cuda.memory_allocated() == 80 * MIB
        assert kept.to("cuda:1").is_cuda and torch.cuda.memory_stats()["num_ooms"] == 2


def test_with_no_limit_a_device_overflows_unless_the_script_sets_one():
    with FakeTensorMode(gpu="T4") as mode:
        take(2**40)
        torch.cuda.set_per_process_memory_fraction(0.5, 1)
        with pytest.raises(torch.OutOfMemoryError):
            take(8 * 2**30, "cuda:1")
    assert mode.memory().peak_reserved == 2**40


def test_random_lifetimes_keep_the_books_balanced():
    chance = random.Random(0)
    with FakeTensorMode():
        live = []
        for _ in range(1000):
            if live and chance.random() < 0.45:
                live.pop(chance.randrange(len(live)))
            else:
                live.append(take(int(2 ** chance.uniform(0, 26))))
            stats = torch.cuda.memory_stats_as_nested_dict()
            requested, allocated, gaps, reserved = (
                stats[f"{name}_bytes"]["all"]["current"]
                for name in ("requested", "allocated", "inactive_split", "reserved")
            )
            assert requested == sum(tensor.numel() for tensor in live)
            assert requested <= allocated <= allocated + gaps <= reserved
        live.clear()
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() == 0


@pytest.mark.parametrize("metric", ["allocation", "allocated_bytes", "inactive_split_bytes"])
@pytest.mark.parametrize("pool", ["small_pool", "large_pool", "all"])
def test_peaks_and_totals_sum_up_the_history_since_their_resets(metric, pool):
    chance = random.Random(0)
    with FakeTensorMode():
        live, expected = [], dict.fromkeys(["current", "peak", "allocated", "freed"], 0)
        for _ in range(400):
            action = chance.random()
            if action < 0.03:
                torch.cuda.reset_peak_memory_stats()
                expected["peak"] = 0
            elif action < 0.06:
                torch.cuda.reset_accumulated_memory_stats()
                expected.update(allocated=0, freed=0)
            elif action < 0.5 and live:
                live.pop(chance.randrange(len(live)))
            else:
                live.append(take(int(2 ** chance.uniform(12, 26))))
            found = torch.cuda.memory_stats_as_nested_dict()[metric][pool]
            change = found["current"] - expected["current"]
            expected["allocated" if change > 0 else "freed"] += abs(change)
            expected.update(current=found["current"], peak=max(expected["peak"], found["current"]))
            assert found == expected


def test_threads_share_a_modes_ledger():
    mode = FakeTensorMode()
    kept = []

    def work():
        with mode:
            kept.extend([take(512), take(1024)][0] for _ in range(500))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert mode.memory().allocated == 4 * 500 * 512


class LiveBytes(TorchDispatchMode):
    """The peak of the real storages that operators have returned and that are still alive."""

    def __init__(self):
        super().__init__()
        self.sizes = {}
        self.peak = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        for storage in (t.untyped_storage() for t in tree_leaves(result) if torch.is_tensor(t)):
            if id(storage) not in self.sizes:
                self.sizes[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.sizes.pop, id(storage))
        self.peak = max(self.peak, sum(self.sizes.values()))
        return result


def resnet50():
    return pytest.importorskip("torchvision").models.resnet50(), torch.randn(4, 3, 128, 128)


def transformer():
    layer = nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True)
    return nn.TransformerEncoder(layer, 4), torch.randn(8, 128, 128)


@pytest.mark.parametrize("make", [resnet50, transformer])
def test_a_training_step_peaks_as_it_does_on_the_real_cpu(make, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":0:0")
    monkeypatch.setenv("CUBLASLT_WORKSPACE_SIZE", "0")

    # The fused attention kernels of the two devices keep different tensors for backward.
    @sdpa_kernel(SDPBackend.MATH)
    def train(device):
        with torch.device(device):
            model, batch = make()
        optimizer = torch.optim.SGD(model.parameters(), momentum=0.9, foreach=False)
        for _ in range(2):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()

    with LiveBytes() as real:
        train("cpu")
    with FakeTensorMode():
        train("cuda")
        peak = torch.cuda.memory_stats()["requested_bytes.all.peak"]
    print(f"real {real.peak}, ledger {peak}")
    assert peak == pytest.approx(real.peak, rel=0.02)
