"""PyTorch's own tools for memory, on the ledger: settings, snapshots and the profiler."""

import pickle

import pytest
import torch
from torch.cuda import _memory_viz

from fake_tensor import FakeTensorMode, Gpu
from tests.python_stub.command import run

MIB = 2**20


def take(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def reserved_after_growing():
    with FakeTensorMode() as mode:
        for size in (100, 120, 140):
            take(size * MIB)
    return mode.memory().peak_reserved // MIB


@pytest.mark.parametrize("variable", ["PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"])
def test_expandable_segments_grow_in_place(monkeypatch, variable):
    assert reserved_after_growing() == 360
    monkeypatch.setenv(variable, " expandable_segments : True, ")
    assert reserved_after_growing() == 140


def test_a_block_above_max_split_size_is_not_split(monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "max_split_size_mb:64")
    with FakeTensorMode():
        take(100 * MIB)
        take(30 * MIB)
        assert torch.cuda.memory_reserved() == 130 * MIB


@pytest.mark.parametrize(
    "setting", ["expandable_segments:yes", "max_split_size_mb:5", "oops", "expandable_segment:True"]
)
def test_a_bad_setting_is_named(monkeypatch, setting):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", setting)
    with pytest.raises(ValueError, match=setting.partition(":")[0]), FakeTensorMode():
        take(1)


def test_the_context_takes_its_share_and_the_message_has_pytorchs_form():
    with FakeTensorMode(gpu="4GB", memory_limit="gpu"):
        kept = take(3584 * MIB)
        assert torch.cuda.mem_get_info() == (0, 4096 * MIB)
        with pytest.raises(torch.OutOfMemoryError) as error:
            kept[: 20 * MIB].clone()
    assert str(error.value).startswith(
        "CUDA out of memory. Tried to allocate 20.00 MiB. GPU 0 has a total capacity of 4.00 GiB "
        "of which 0 bytes is free."
    )


def test_a_snapshot_opens_in_pytorchs_viewer(tmp_path):
    with FakeTensorMode():
        torch.cuda.memory._record_memory_history()
        kept = take(3 * MIB)
        take(1000)
        torch.cuda.memory._dump_snapshot(tmp_path / "memory.pickle")
    snapshot = pickle.loads((tmp_path / "memory.pickle").read_bytes())
    events = [(entry["action"], entry["size"]) for entry in snapshot["device_traces"][0]]
    assert events[:2] == [("segment_alloc", 20 * MIB), ("alloc", kept.numel())]
    assert snapshot["device_traces"][0][1]["frames"][0]["name"] == "take"
    assert "total_allocated: 3.0MiB" in _memory_viz.segsum(snapshot)
    assert "3.0MiB" in _memory_viz.trace(snapshot)
    assert "<html>" in _memory_viz.trace_plot(snapshot)


def test_the_profiler_sees_device_memory():
    activities = [torch.profiler.ProfilerActivity.CPU]
    with FakeTensorMode():
        x = take(2 * MIB)
        with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
            kept = x + x
    usage = {row.key: row.device_memory_usage for row in profile.key_averages()}
    assert usage["aten::add"] == kept.numel()


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("a100 80gb", "NVIDIA A100-SXM4-80GB"),
        ("A100-PCIe-40GB", "NVIDIA A100-PCIE-40GB"),
        ("h100-sxm", "NVIDIA H100 80GB HBM3"),
        ("RTX 4090", "NVIDIA GeForce RTX 4090"),
        ("Tesla T4", "Tesla T4"),
    ],
)
def test_a_gpu_is_named_as_people_type_it(typed, name):
    assert FakeTensorMode(gpu=typed).gpu.name == name


@pytest.mark.parametrize("typed", ["H100 40GB", "RTX 4075", "24", "-1GB", ""])
def test_an_unknown_gpu_gets_the_choices(typed):
    with pytest.raises(ValueError, match="The choices are"):
        FakeTensorMode(gpu=typed)


def test_sizes_are_accepted_with_units():
    assert FakeTensorMode(gpu="24GB").gpu.memory == 24 * 2**30
    assert FakeTensorMode(gpu=Gpu((8, 6), "1.5 GiB")).gpu.memory == 1536 * MIB
    with FakeTensorMode(memory_limit="10MB"), pytest.raises(torch.OutOfMemoryError):
        take(11 * MIB)


def test_a_fraction_in_the_environment_limits_the_process(monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "per_process_memory_fraction:0.5")
    with FakeTensorMode(gpu="H100"):
        assert torch.cuda.get_per_process_memory_fraction() == 0.5
        with pytest.raises(torch.OutOfMemoryError, match="39.59 GiB allowed"):
            take(40 * 1024 * MIB)


def test_an_option_that_is_not_modelled_leaves_the_verdict_unknown(tmp_path):
    variables = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    report = run(tmp_path, "import torch; torch.ones(1).cuda()", variables=variables).report
    assert report["verdict"] == "unknown" and "backend:cudaMallocAsync" in report["reason"]
