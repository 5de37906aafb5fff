"""Each mechanism of the estimate of time."""

import json
import os
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F

from fake_tensor import FakeTensorMode
from tests.python_stub.command import run
from tests.python_stub.test_profile import milliseconds

needs_ranks = pytest.mark.skipif(not dist.is_available(), reason="it has no ranks")
approx = pytest.approx


@pytest.fixture
def mode():
    with FakeTensorMode(profile=True) as entered:
        yield entered


def half(*shape):
    return torch.empty(shape, device="cuda", dtype=torch.float16)


def alone(work):
    """With nothing queued before it."""
    torch.cuda.synchronize()
    return milliseconds(work)


def small_kernels(x, count=200):
    for _ in range(count):
        x = x + 1
    return x


def test_the_host_limits_small_kernels_and_takes_longer_for_products(mode):
    x = half(8, 8)
    plain, products = (
        alone(lambda f=f: [f(x, x) for _ in range(999)]) for f in (torch.add, torch.mm)
    )
    assert 10 < plain < 20 < products < 60


def test_a_capture_runs_nothing_and_a_replay_takes_its_kernels_without_their_launches(mode):
    x, graph = half(4096, 4096), torch.cuda.CUDAGraph()
    product, launches = alone(lambda: x @ x), alone(lambda: small_kernels(half(8)))
    before = mode.estimated_time()
    with torch.cuda.graph(graph):
        small_kernels((x @ x)[0])
        assert mode.estimated_time().flops == 2 * before.flops
    assert mode.estimated_time().flops == before.flops
    assert product < alone(graph.replay) < product + launches / 3
    assert mode.estimated_time().flops == 2 * before.flops


def test_large_kernels_on_two_streams_take_turns_and_a_copy_runs_beside_them(mode):
    x, side = torch.empty(8192, 8192, device="cuda"), torch.cuda.Stream()
    pinned = torch.empty(2**27, pin_memory=True)

    def beside_a_product(work):
        with torch.cuda.stream(side):
            work()
        x @ x
        torch.cuda.current_stream().wait_stream(side)

    product = alone(lambda: x @ x)
    assert alone(lambda: beside_a_product(lambda: x @ x)) == approx(2 * product, rel=0.01)
    upload = alone(lambda: beside_a_product(lambda: pinned.cuda(non_blocking=True)))
    assert upload == approx(product, rel=0.01)


def test_an_h100_slows_down_at_its_limit_of_power():
    with FakeTensorMode(gpu="H100"):
        x = half(8192, 8192)
        first, *_, last = (alone(lambda: x @ x) for _ in range(20))
    assert 1.1 < last / first < 1.25


def test_memory_limits_a_plain_kernel_and_decoding_over_a_long_cache(mode):
    x, query, cache = half(2**28), half(1, 32, 1, 128), half(1, 8, 2**17, 128)
    assert alone(x.neg) == approx(2 * x.nbytes / 1.7e9, rel=0.15)
    attention = alone(lambda: F.scaled_dot_product_attention(query, cache, cache, enable_gqa=True))
    assert attention == approx(2 * cache.nbytes / 1.7e9, rel=0.15)
    position = torch.zeros(1, dtype=torch.long, device="cuda")
    assert alone(lambda: cache.index_copy_(2, position, cache[:, :, :1].clone())) < attention / 5


class TestCompiled:
    @pytest.fixture(autouse=True)
    def fresh(self):
        pytest.importorskip("triton")
        torch._dynamo.reset()

    def test_a_kernel_pays_for_what_it_reads_and_for_no_more(self, mode):
        table, rows = half(2**17, 4096), torch.zeros(8, dtype=torch.long, device="cuda")
        work = torch.compile(lambda x, rows: x.sum(1) if rows is None else x[rows] * 2)
        work(table, None), work(table, rows)
        assert alone(lambda: work(table, None)) == approx(table.nbytes / 1.7e9, rel=0.2)
        assert 0.04 < alone(lambda: work(table, rows)) < 0.15  # the call itself

    def test_reduce_overhead_launches_once(self, mode):
        def chain(x):
            for _ in range(20):
                x = x @ x
            return x

        times = {}
        for name in ("default", "reduce-overhead"):
            work = torch.compile(chain, mode=name)
            times[name] = [alone(lambda work=work: work(half(8, 8))) for _ in range(3)][-1]
        assert 0.12 < times["reduce-overhead"] < times["default"] / 3

    def test_coordinate_descent_fuses_the_cast_of_a_weight_into_its_product(self, mode):
        weight = torch.empty(8192, 8192, dtype=torch.int8, device="cuda")
        options = {"coordinate_descent_tuning": True}
        torch.compile(lambda x: F.linear(x, weight.half()), options=options)(half(1, 8192))
        assert mode.memory().peak_allocated < 1.1 * weight.nbytes

    def test_the_mask_decides_the_flops_of_flex_attention(self, mode):
        from torch.nn.attention.flex_attention import create_block_mask, flex_attention

        q, flex, flops = half(1, 2, 2048, 64), torch.compile(flex_attention), []
        for window in (2048, 128):
            blocks = lambda b, h, i, j, size=window: i // size == j // size  # noqa: E731
            mask = create_block_mask(blocks, None, None, 2048, 2048)
            before = mode.estimated_time().flops
            flex(q, q, q, block_mask=mask)
            flops.append(mode.estimated_time().flops - before)
        assert flops == approx([4 * q.numel() * keys for keys in (2048, 128)])

    def test_a_triton_kernel_pays_for_the_rows_that_it_touches(self, mode):
        import triton
        import triton.language as tl

        @triton.jit
        def negate_rows(x, width):
            for start in range(0, width, 4096):
                places = x + tl.program_id(0) * width + start + tl.arange(0, 4096)
                tl.store(places, -tl.load(places))

        x = half(2**14, 2**15)
        one, every = (alone(lambda n=n: negate_rows[(n,)](x, x.size(1))) for n in (1, len(x)))
        assert one < 0.06 and every == approx(2 * x.nbytes / 1.7e9, rel=0.05)


@needs_ranks
def test_the_network_is_an_option_and_each_gpu_of_a_node_adds_its_card(monkeypatch):
    from torch.testing._internal.distributed.fake_pg import FakeStore

    def gather(per_node=8, **options):
        monkeypatch.setenv("LOCAL_WORLD_SIZE", str(per_node))
        with FakeTensorMode(gpu="H100", **options):
            return milliseconds(lambda: dist.all_gather_into_tensor(half(2**32), half(2**28)))

    dist.init_process_group("fake", rank=0, world_size=16, store=FakeStore())
    try:
        usual = gather()
        assert usual == gather(network="400 Gbps") == gather(network="50GB/s")
        assert gather(network="100Gb/s") == approx(4 * usual, rel=0.1)
        assert gather(per_node=1) == approx(8 * usual, rel=0.1)
        monkeypatch.setenv("FAKE_TENSOR_NETWORK", "100Gb/s")
        assert gather() > 3 * usual == 3 * gather(network="400Gb/s")
    finally:
        dist.destroy_process_group()


@pytest.mark.parametrize("text", ["400", "fast", "-1Gb/s", "0Gb/s", "400GiB/s"])
def test_a_network_that_is_no_rate_is_refused(text):
    with pytest.raises(ValueError, match="such as 400Gb/s"):
        FakeTensorMode(network=text)


@needs_ranks
def test_an_asynchronous_collective_hides_behind_a_product_and_slows_it(tmp_path):
    source = """
import torch, torch.distributed as dist
from tests.python_stub.test_time import alone
dist.init_process_group("nccl")
x, y = torch.empty(8192, 8192, device="cuda"), torch.empty(2**30, device="cuda")
def both():
    work = dist.all_reduce(y, async_op=True)
    x @ x
    work.wait()
print(alone(lambda: x @ x), alone(lambda: dist.all_reduce(y)), alone(both))
"""
    options = "--nproc-per-node", "8", "--ranks", "0"
    done = run(tmp_path, source, *options, variables={"PYTHONPATH": os.getcwd()})
    product, collective, both = map(float, done.stdout.split())
    assert product + 0.05 * collective < both < product + 0.3 * collective
    assert done.report["time"]["parts"]["communication"] > collective / 1000


@needs_ranks
def test_a_replay_waits_for_a_slower_rank_and_not_for_one_that_captured_later(tmp_path):
    source = """
import os, torch, torch.distributed as dist
rank = int(os.environ["RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
x, graph = torch.empty(8192, 8192, device="cuda"), torch.cuda.CUDAGraph()
for _ in range(20 * rank):
    x @ x
with torch.cuda.graph(graph):
    dist.all_reduce((x @ x if rank else x)[0])
start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
start.record(), graph.replay(), end.record()
assert 55 < start.elapsed_time(end) < 75  # one product
"""
    done = run(tmp_path, source, "--nproc-per-node", "2")
    assert done.returncode == 0, done.stderr


TRAINING = """
import queue, time, torch
model = torch.nn.Linear(8192, 8192, device="cuda")
optimizer, x = torch.optim.AdamW(model.parameters()), torch.randn(8192, 8192, device="cuda")
clocks = time.time, time.perf_counter, time.monotonic, lambda: time.time_ns() / 1e9
starts, steps = [clock() for clock in clocks], 0
while time.time() - starts[0] < 20:
    model(model(x)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    torch.cuda.synchronize()
    steps += 1
print(steps, *(clock() - start for clock, start in zip(clocks, starts)))

deadline = time.monotonic() + 0.05
while time.monotonic() < deadline:
    pass
start = time.time()
x + 1, time.sleep(0.05)
assert time.time() - start >= 0.05
try:
    queue.Queue().get(timeout=0.05)
except queue.Empty:
    pass
"""


def test_the_scripts_clocks_follow_the_estimate_whose_parts_and_range_are_reported(tmp_path):
    done = run(tmp_path, TRAINING, "--network", "25GB/s")
    steps, *elapsed = map(float, done.stdout.split())
    time, step = done.report["time"], done.report["time"]["per_step"]
    assert done.returncode == 0 and elapsed == approx([steps * step["seconds"]] * 4, rel=0.02)
    assert steps == approx(20 / step["seconds"], abs=2)

    parts = step["parts"]
    assert sum(parts.values()) == approx(step["seconds"])
    assert parts["backward"] == approx(1.5 * parts["forward"], rel=0.05)
    assert parts["host"] < parts["optimizer"] < parts["forward"] / 10
    assert step["utilization"] == approx(step["flops"] / step["seconds"] / 19.5e12, rel=0.01)
    assert time["range"][0] < step["seconds"] < time["range"][1] and time["network"] == "200Gb/s"
    assert "by published training jobs" in done.stderr


def test_the_report_says_when_there_is_no_job_to_go_by(tmp_path):
    source = "import torch; x = torch.empty(8192, 8192, device='cuda'); x @ x"
    done = run(tmp_path, source, "--gpu", "B200")
    assert done.report["time"]["range"] is None and "no published inference job" in done.stderr


CALIBRATE = """
import sys
from fake_tensor._command import calibration, main
calibration.SECONDS_EACH = 0.1
sys.exit(main.main())
"""


def test_a_calibration_of_the_virtual_gpu_gives_its_times_again(tmp_path):
    done = run(
        tmp_path,
        CALIBRATE,
        "--gpu",
        "RTX4090",
        "--keep",
        "own.json",
        arguments=["--calibrate", "own.json"],
    )
    profile = json.loads((file := tmp_path / "own.json").read_text())
    assert done.returncode == 0 and profile["half_teraflops"] == approx(182, rel=0.03)
    # The rates come from the file, and not from the card's name.
    file.write_text(json.dumps(profile | {"memory_gigabytes": profile["memory_gigabytes"] / 2}))
    times = []
    for gpu in ("RTX4090", str(file)):
        with FakeTensorMode(gpu=gpu):
            times.append(milliseconds(half(2**30).neg))
    assert times[1] == approx(2 * times[0], rel=0.03)


@pytest.mark.parametrize(
    ("text", "cause"),
    [(None, "cannot read"), ("{", "is no profile"), ('{"name": "x"}', "capability")],
)
def test_a_file_that_is_no_profile_is_refused(tmp_path, text, cause):
    if text is not None:
        (tmp_path / "gpu.json").write_text(text)
    with pytest.raises(ValueError, match=cause):
        FakeTensorMode(gpu=str(tmp_path / "gpu.json"))


@pytest.mark.skipif(torch.cuda.is_available(), reason="it has a GPU")
def test_calibrating_needs_a_gpu(tmp_path):
    words = [sys.executable, "-m", "fake_tensor", "--calibrate"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2 and "needs a real GPU" in done.stderr and not os.listdir(tmp_path)
