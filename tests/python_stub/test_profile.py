"""What takes the memory and the time. PyTorch's own counters are the oracle."""

import contextlib
import inspect

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from fake_tensor import FakeTensorMode
from fake_tensor.testing import assert_peak_memory_below

MIB = 2**20


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(8, 64, 3, padding=1)
        self.blocks = nn.Sequential(nn.Linear(64, 1024), nn.GELU(), nn.Linear(1024, 64))

    def forward(self, images):
        tokens = self.blocks(self.stem(images).flatten(2).mT).half()[:, None]
        return nn.functional.scaled_dot_product_attention(tokens, tokens, tokens).float().sum()


def train(model, optimizer, images, steps=2):
    for _ in range(steps):
        model(images).backward()
        optimizer.step()


@pytest.mark.skipif(not torch.distributed.is_available(), reason="MemTracker is part of it")
def test_the_categories_are_memtrackers():
    from torch.distributed._tools.mem_tracker import MemTracker

    def run(tracked):
        with FakeTensorMode(profile=True) as mode, torch.device("cuda"):
            model = nn.Sequential(
                *(nn.Sequential(nn.Linear(512, 512, bias=False), nn.Tanh()) for _ in range(8))
            )
            optimizer, x = torch.optim.Adam(model.parameters()), torch.randn(2**17, 512)
            model(x[:1]).sum().backward()
            optimizer.step()
            tracker = MemTracker()
            tracker.track_external(model, optimizer, x)
            with tracker if tracked else contextlib.nullcontext():
                model(x).sum().backward()
        return tracker.get_tracker_snapshot("peak")[x.device] if tracked else mode.memory_at_peak()

    ours, theirs = run(False), {getattr(key, "name", key): n for key, n in run(True).items()}
    assert sum(ours.categories.values()) == ours.allocated
    pairs = {"parameters": "PARAM", "gradients": "GRAD", "optimizer": "OPT", "other": "OTH"}
    for name, key in (pairs | {"activations": "ACT", "temporaries": "TEMP"}).items():
        # Only we count cuBLAS's workspaces.
        slack = 20 * MIB if name == "temporaries" else 2048
        assert ours.categories[name] == pytest.approx(theirs[key], abs=slack), name


def test_the_peak_names_its_modules_and_lines():
    with FakeTensorMode(profile=True) as mode, torch.device("cuda"):
        model = Network()
        train(model, torch.optim.AdamW(model.parameters()), torch.randn(64, 8, 32, 32))
    peak = mode.memory_at_peak("cuda:0")
    assert peak.allocated == mode.memory().peak_allocated
    assert set(list(peak.modules)[:3]) == {"blocks.0", "blocks.1", "blocks.2"}
    assert peak.location == f"{__file__}:{inspect.getsourcelines(train)[1] + 2}"
    assert f"{__file__}:{inspect.getsourcelines(Network.forward)[1] + 1}" in peak.lines
    assert {"stem", "blocks.0", "Network"} <= set(mode.estimated_time().modules)


def test_the_flops_are_those_of_pytorchs_counter():
    with FakeTensorMode(profile=True) as mode, torch.device("cuda"):
        model, images = Network(), torch.randn(4, 8, 32, 32)
        with FlopCounterMode(display=False) as counter:
            model(images).backward()
    assert mode.estimated_time().flops == counter.get_total_flops()


def test_a_profile_has_to_be_asked_for():
    with pytest.raises(RuntimeError, match="profile=True"):
        FakeTensorMode().memory_at_peak()


def test_the_assertion_sees_its_own_block_and_shows_the_breakdown(fake_cuda):
    torch.empty(2**40, device="cuda")
    layer = nn.Linear(1024, 1024, bias=False, device="cuda")
    with assert_peak_memory_below("1GB"):
        layer(torch.randn(8, 1024, device="cuda"))
    with pytest.raises(AssertionError, match=r"(?s)parameters: 4.00 MiB.*activations: 4.00 GiB"):
        with assert_peak_memory_below(2**30):
            layer(torch.randn(2**20, 1024, device="cuda"))


def milliseconds(work):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    work()
    end.record()
    return start.elapsed_time(end)


def test_events_and_the_profiler_read_the_estimate():
    with FakeTensorMode(gpu="H100"):
        x = torch.empty(8192, 8192, device="cuda", dtype=torch.bfloat16)
        product = milliseconds(lambda: x @ x)
        # Between half of the data sheet's 989 TFLOPS and all of them.
        assert 2 * 8192**3 / 989e9 < product < 4 * 8192**3 / 989e9
        assert milliseconds(lambda: [x @ x, x @ x]) == pytest.approx(2 * product)
        assert milliseconds(x.cpu) > x.nbytes / 64e6
        with torch.profiler.profile(
            activities=[torch.profiler.ProfilerActivity.CUDA, torch.profiler.ProfilerActivity.CPU]
        ) as profile:
            x.mm(x)
    [row] = (row for row in profile.key_averages() if row.key == "aten::mm")
    assert row.device_time_total == pytest.approx(1000 * product, rel=0.05)
