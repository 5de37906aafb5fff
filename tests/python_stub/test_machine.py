"""What torch.cuda and torch.accelerator answer, inside a mode and outside."""

import copy
import re
import subprocess
import sys
import threading

import pytest
import torch
import torch.nn.attention
from torch.cuda import device_count, is_available

from fake_tensor import _C, FakeTensorMode, Gpu, UnsupportedOperatorError, suspended

pytestmark = pytest.mark.skipif(is_available(), reason="a working GPU keeps its own device guard")


@pytest.mark.parametrize(
    ("gpu", "name", "capability", "gibibytes", "bfloat16"),
    [
        ("A100-80GB", "A100", (8, 0), 79, True),
        ("h100", "H100", (9, 0), 79, True),
        ("l4", "L4", (8, 9), 22, True),
        ("T4", "T4", (7, 5), 14, False),
        (Gpu(capability=(8, 6), memory=3 * 2**30, name="Mine"), "Mine", (8, 6), 3, True),
    ],
)
def test_properties_follow_the_profile(gpu, name, capability, gibibytes, bfloat16):
    with FakeTensorMode(gpu=gpu, devices=2) as mode:
        assert name in torch.cuda.get_device_name(1)
        assert torch.cuda.get_device_capability() == capability
        assert torch.cuda.get_device_properties("cuda:1").total_memory >> 30 == gibibytes
        assert torch.cuda.is_bf16_supported(including_emulation=False) == bfloat16
        with pytest.raises(AssertionError, match="Invalid device id"):
            torch.cuda.get_device_properties(2)
    assert (mode.gpu.capability, mode.devices) == (capability, 2)


def test_each_profile_has_clocks_of_its_own_and_every_property():
    with pytest.raises(ValueError, match="choices") as refusal:
        FakeTensorMode(gpu="none")
    profiles = re.search(r"choices are (.*), a size", str(refusal.value))[1].split(", ")
    speeds = set()
    for profile in profiles:
        with FakeTensorMode(gpu=profile):
            found = torch.cuda.get_device_properties(0)
        speeds.add((found.clock_rate, found.memory_clock_rate, found.total_memory))
    assert len(speeds) == len(profiles) - 2  # the A800 and the H800 differ only in their links
    if torch.backends.cuda.is_built():
        names = [name for name in dir(torch._C._CudaDeviceProperties) if name[0] != "_"]
        assert [name for name in names if not hasattr(found, name)] == []


@pytest.mark.parametrize(
    ("gpu", "dtype", "flash", "efficient"),
    [
        ("A100-80GB", torch.half, True, True),
        ("A100-80GB", torch.float, False, True),
        ("A100-80GB", torch.double, False, False),
        ("T4", torch.half, False, True),
    ],
)
def test_which_attention_backends_can_be_used(gpu, dtype, flash, efficient):
    backends = torch.backends.cuda
    with FakeTensorMode(gpu=gpu):
        x = torch.ones(1, 2, 8, 16, device="cuda", dtype=dtype)
        call = backends.SDPAParams(x, x, x, None, 0.0, False, False)
        assert backends.can_use_flash_attention(call) == flash
        assert backends.can_use_efficient_attention(call) == efficient
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            assert not backends.can_use_efficient_attention(call)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"gpu": "H1000"}, ValueError, "'H1000'.*A100-80GB.*H100.*L4.*T4"),
        ({"gpu": 90}, TypeError, "gpu must be"),
        ({"gpu": Gpu(8.6, 2**30)}, TypeError, "gpu must be"),
        ({"gpu": Gpu((8, 12), 2**30)}, ValueError, "capability"),
        ({"gpu": Gpu((8, 6), 0)}, ValueError, "memory"),
        ({"devices": 0}, ValueError, "devices"),
        ({"memory_limit": -1}, ValueError, "negative"),
        ({"memory_limit": "plenty"}, TypeError, "a size such as"),
        ({"memory_limit": True}, TypeError, "memory_limit"),
    ],
)
def test_bad_options_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        FakeTensorMode(**options)


def discovery():
    return is_available(), device_count(), torch.accelerator.device_count()


def test_only_the_modes_thread_sees_the_machine():
    seen = []
    with FakeTensorMode(devices=3):
        assert discovery() == (True, 3, 3)
        assert torch.accelerator.current_accelerator(check_available=True).type == "cuda"
        thread = threading.Thread(target=lambda: seen.append(discovery()))
        thread.start()
        thread.join()
        with suspended():
            seen.append(discovery())
    assert [*seen, discovery()] == [(False, 0, 0)] * 3


BEFORE_AND_AFTER = """
import torch
calls = '''cuda.is_available() cuda.device_count() cuda.is_initialized() cuda.current_device()
cuda.set_device(0) cuda.Stream() cuda.current_stream() cuda.synchronize() cuda.memory_allocated()
cuda.get_device_name() cuda.mem_get_info() cuda.is_bf16_supported() cuda.get_rng_state()
cuda.empty_cache() cuda.reset_peak_memory_stats() cuda.default_generators cuda.device(0).__enter__()
accelerator.is_available() accelerator.current_accelerator() accelerator.current_device_index()
accelerator.current_stream() accelerator.set_device_index(0) accelerator.synchronize()
get_device_module().__name__ Generator("cuda").device.type Stream("cuda") ones(1).cuda()
ones(1).pin_memory() tensor([1.0],pin_memory=True) cuda.init()'''.split()
def answer(call):
    try:
        return repr(eval("torch." + call))
    except Exception:
        return "fails"
before = {call: answer(call) for call in calls}
import fake_tensor
with fake_tensor.FakeTensorMode():
    failed = [call for call in calls if answer(call) == "fails"]
assert not failed, failed
changed = {call: (then, answer(call)) for call, then in before.items() if answer(call) != then}
assert not changed, changed
"""


def test_outside_a_mode_the_answers_are_those_from_before_the_import():
    done = subprocess.run([sys.executable, "-c", BEFORE_AND_AFTER], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_current_device_decides_what_cuda_means():
    with FakeTensorMode(devices=4):
        with torch.cuda.device(1), torch.accelerator.device_index(2):
            assert torch.ones(1, device="cuda").device.index == torch.cuda.current_device() == 2
        assert torch.accelerator.current_device_index() == 0
        torch.cuda.set_device("cuda:3")
        assert torch.ones(1).cuda().device.index == 3
        for index in (4, 300):
            with pytest.raises(RuntimeError, match="invalid device ordinal"):
                torch.cuda.set_device(index)
        with FakeTensorMode(devices=2):
            assert torch.cuda.current_device() == 0
        assert torch.cuda.current_device() == 3
    with FakeTensorMode():
        assert torch.cuda.current_device() == 0


def test_streams_are_per_device_and_come_back():
    with FakeTensorMode():
        side = torch.cuda.Stream(device=1, priority=-1)
        assert isinstance(side, torch.cuda.Stream) and side != torch.cuda.Stream(device=1)
        for context in (torch.cuda.stream(side), side):
            with context:
                now = torch.cuda.current_stream()
                assert (now, now.priority, now.device.index) == (side, -1, 1)
                assert torch.accelerator.current_stream().stream_id == side.stream_id
                assert torch.cuda.current_stream(0) == torch.cuda.default_stream(0)
                torch.ones(1, device="cuda").record_stream(side)
            assert torch.cuda.current_stream(1) == torch.cuda.default_stream(1)
        torch.cuda.current_stream().wait_stream(side)
        torch.accelerator.current_stream().wait_stream(side)
        assert side.query() and len({side, now}) == 1


def test_events_measure_time_only_when_asked_to():
    with FakeTensorMode():
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        with pytest.raises((RuntimeError, ValueError), match="recorded"):
            start.elapsed_time(end)
        end.record()
        assert start.elapsed_time(end) > 0
        plain = torch.cuda.current_stream().record_event()
        assert isinstance(plain, torch.cuda.Event) and plain.query()
        with pytest.raises((RuntimeError, ValueError), match="enable_timing"):
            start.elapsed_time(plain)


def test_seeds_and_generator_states():
    torch.manual_seed(11)
    with FakeTensorMode(devices=2):
        assert torch.cuda.initial_seed() == 11
        torch.manual_seed(5)
        torch.cuda.manual_seed(6)
        assert [each.initial_seed() for each in torch.cuda.default_generators] == [6, 5]
        state = torch.cuda.get_rng_state()
        with torch.random.fork_rng(devices=[0]):
            torch.randn(3, device="cuda")
            assert not torch.equal(torch.cuda.get_rng_state(), state)
        assert torch.equal(torch.cuda.get_rng_state(), state)
        own = torch.Generator("cuda").manual_seed(1)
        assert torch.randn(3, device="cuda", generator=own).is_cuda and own.get_offset() > 0
        assert torch.equal(torch.cuda.get_rng_state(), state)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda one: one.clone_state()])
def test_a_copy_of_the_default_generator_draws_what_that_would(duplicate):
    with FakeTensorMode():
        torch.rand(3).tolist()
        twin = duplicate(torch.default_generator)
        assert torch.rand(3, generator=twin).tolist() == torch.rand(3).tolist()
        twin.manual_seed(torch.seed())
        assert torch.rand(3, generator=twin).tolist() == torch.rand(3).tolist()


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: torch.cuda.caching_allocator_alloc(8), "raw device memory"),
        (lambda: torch.cuda.cudart().cudaHostRegister(0, 0, 0), "cudaHostRegister"),
    ],
)
def test_what_is_not_emulated_says_so(call, name):
    with FakeTensorMode(), pytest.raises(UnsupportedOperatorError, match=name):
        call()


@pytest.mark.parametrize("gpu", ["H100", "T4", Gpu((8, 6), 2**30)])
def test_the_gpu_of_one_mode_is_the_same_in_another(gpu):
    with FakeTensorMode(gpu=gpu) as first:
        properties = torch.cuda.get_device_properties(0)
    with FakeTensorMode(gpu=first.gpu):
        assert torch.cuda.get_device_properties(0) == properties


def test_the_configuration_is_shown_without_a_driver():
    with FakeTensorMode():
        assert "CUDA is emulated" in torch.__config__.show()


def test_nvml_answers_from_the_ledger():
    import pynvml

    with FakeTensorMode(gpu="T4"):
        kept = torch.empty(2**30, dtype=torch.uint8, device="cuda:1")
        free, total = torch.cuda.mem_get_info(1)
        pynvml.nvmlInit()
        handle = pynvml.nvmlDeviceGetHandleByIndex(1)
        assert pynvml.nvmlDeviceGetName(handle) == "Tesla T4"
        assert pynvml.nvmlDeviceGetMemoryInfo(handle).free == free
        assert torch.cuda.device_memory_used(1) == total - free > kept.nbytes
        assert (torch.cuda.utilization(), torch.cuda.clock_rate()) == (0, 1590)
        assert torch.cuda.temperature() > 0 and "GPU:0" in torch.cuda.list_gpu_processes()


def test_each_profile_is_found_by_its_key_and_by_the_name_that_the_driver_prints():
    for key in _C.gpu_profiles():
        assert _C.Gpu(_C.Gpu(key).name).name == _C.Gpu(key).name
    assert len({_C.Gpu(key).name for key in _C.gpu_profiles()}) == len(_C.gpu_profiles())
    typed = {"4060ti": "4060 Ti", "h100 pcie": "PCIe", "RTX 6000 Ada": "Generation", "a10": "A10"}
    assert all(_C.Gpu(name).name.endswith(end) for name, end in typed.items())
