"""The command in front of a launch line, with every process of the job on the machine."""

import itertools
import json
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.python_stub.command import run

GIB = 2**30
needs_ranks = pytest.mark.skipif(not torch.distributed.is_available(), reason="it has no ranks")

TAKES = """
import subprocess, sys, torch
held = torch.empty(int(sys.argv[1]) * 2**30, dtype=torch.uint8, device="cuda")
print(torch.cuda.get_device_name(), flush=True)
if sys.argv[2:]:
    subprocess.run([sys.executable, "-I", __file__, *sys.argv[2:]], env={}, check=True)
"""
START = """
import os, torch, torch.distributed as dist
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
rank, size = dist.get_rank(), dist.get_world_size()
"""


def verdicts(done):
    return {each["rank"]: each["verdict"] for each in done.report["ranks"]}


def test_the_stages_of_a_shell_script_have_the_gpu_in_turn(tmp_path):
    (tmp_path / "run.sh").write_text('python "$1" 50 | cat && python -W ignore "$1" 60')
    done = run(tmp_path, TAKES, "--gpu", "H100", "bash", "run.sh")
    assert (done.report["verdict"], done.stdout.count("H100")) == ("fits", 2), done.stderr
    assert done.report["memory"][0]["peak_allocated"] == 60 * GIB


def test_processes_that_share_a_gpu_add_up(tmp_path):
    done = run(tmp_path, TAKES, arguments=["50", "40"])
    assert (done.returncode, done.report["verdict"]) == (0, "does not fit"), done.stderr
    assert done.report["memory"][0]["other_processes"] > 50 * GIB


@needs_ranks
def test_torchrun_runs_every_rank_and_they_exchange_what_they_know(tmp_path):
    source = """
dist.all_gather_object(objects := [None] * size, "x" * 99 * rank)
dist.all_reduce(tokens := torch.tensor(10**rank, device="cuda"))
assert objects == ["", "x" * 99] and tokens.item() == 11
torch.empty(rank * 2**37 + 1, dtype=torch.uint8, device="cuda")
"""
    # `make test PYTHON=...` takes torch from another environment, whose commands lack this package.
    is_here = Path(sys.executable).with_name("torchrun").exists()
    line = ["torchrun"] if is_here else ["python", "-m", "torch.distributed.run"]
    line += "--standalone --local-addr 127.0.0.1 --nproc-per-node 2".split()
    done = run(tmp_path, START + source, *line)
    assert done.returncode == 0 and verdicts(done) == {0: "fits", 1: "does not fit"}, done.stderr


@needs_ranks
def test_spawn_starts_its_ranks(tmp_path):
    source = """
import torch, torch.distributed as dist
def work(rank):
    dist.init_process_group("nccl", "tcp://127.0.0.1:29500", rank=rank, world_size=2)
    dist.all_reduce(torch.empty(rank * 2**37 + 1, dtype=torch.uint8, device=rank)[:1])
if __name__ == "__main__":
    torch.multiprocessing.spawn(work, nprocs=2)
"""
    done = run(tmp_path, source)
    assert done.returncode == 0 and verdicts(done) == {0: "fits", 1: "does not fit"}, done.stderr


@needs_ranks
@pytest.mark.parametrize(
    ("other", "cause"),
    [("dist.barrier()", "rank 1 calls barrier at script.py:12"), ("pass", "which has ended")],
)
def test_a_hang_is_never_a_fit_even_if_the_script_catches_it(tmp_path, other, cause):
    source = f"""
x = torch.ones(4, device="cuda")
try:
    if rank == 0:
        dist.all_reduce(x)
    else:
        {other}
except RuntimeError:
    pass
"""
    done = run(tmp_path, START + source, "--nproc-per-node", "2")
    assert (done.report["verdict"], done.report["unseen"][0]["kind"]) == ("unknown", "hang")
    assert cause in done.stderr and "4 Float at script.py:10" in done.stderr


@needs_ranks
def test_of_16384_ranks_one_runs_for_each_stage_and_waits_for_the_one_before(tmp_path):
    source = """
per_stage = size // 4
dist.all_reduce(count := torch.tensor(1, device="cuda"))
assert count.item() == size
x = torch.empty(8192, 8192, device="cuda")
if rank >= per_stage:
    dist.recv(x, rank - per_stage)
x = x @ x
if rank < size - per_stage:
    dist.send(x, rank + per_stage)
"""
    options = "--nproc-per-node 8 --nnodes 2048 --trace trace.json".split()
    done = run(tmp_path, START + source, *options)
    assert verdicts(done) == dict.fromkeys([0, 4095, 8191, 12287, 16383], "fits"), done.stderr
    assert "of 16384 ranks, 0, 4095, 8191, 12287, 16383 ran" in done.stderr

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    ranks = {x["pid"]: int(x["args"]["name"].split()[1]) for x in events if x["ph"] == "M"}
    bubbles = dict.fromkeys(sorted(ranks.values()), 0)
    for event in events:
        bubbles[ranks[event["pid"]]] += event["dur"] if event["name"] == "waits for a rank" else 0
    product = 2 * 8192**3 / 19.5e6  # microseconds at the A100's peak
    waits = list(bubbles.values())
    assert waits[:2] == [0, 0] and all(b - a > product for a, b in itertools.pairwise(waits[2:]))


def test_the_report_has_the_host_memory_of_the_real_job(tmp_path):
    source = """
import resource, torch
torch.nn.Linear(2**16, 2**16, bias=False).cuda()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
    done = run(tmp_path, source)
    assert 16 * GIB < done.report["host_memory"] < 18 * GIB and int(done.stdout) * 1024 < 2 * GIB


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_ending_the_command_ends_a_process_that_left_its_group(tmp_path, number):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(120)
        code = f"import socket; socket.create_connection({server.getsockname()}).recv(1)"
        line = ["bash", "-c", f'setsid python -c "{code}" & wait']
        with subprocess.Popen(
            [sys.executable, "-m", "fake_tensor", *line], cwd=tmp_path
        ) as command:
            with server.accept()[0] as connection:
                command.send_signal(number)
                assert select.select([connection], [], [], 60)[0] and connection.recv(1) == b""


@needs_ranks
@pytest.mark.parametrize("nodes", ["1", "64"])
def test_wrappers_train_and_objects_of_any_size_travel(tmp_path, nodes):
    source = """
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
cpu = dist.new_group(backend="gloo")
for wrap in (torch.nn.parallel.DistributedDataParallel, FullyShardedDataParallel, fully_shard):
    model = wrap(torch.nn.Linear(1024, 1024).cuda())
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        model(torch.randn(4, 1024, device="cuda")).sum().backward()
        optimizer.step()
import torch.distributed.checkpoint as dcp
dcp.async_save(model.state_dict(), checkpoint_id="checkpoint", process_group=cpu).result()
dcp.load(model.state_dict(), checkpoint_id="checkpoint")
texts = ["x" * (7 * each % 99) for each in range(size)]
dist.scatter_object_list(own := [None], texts if rank == 0 else None)
dist.gather_object(own[0], gathered := [None] * size if rank == 0 else None)
assert own == [texts[rank]] and (rank or gathered[-1] == texts[-1])
"""
    done = run(tmp_path, START + source, "--nproc-per-node", "2", "--nnodes", nodes)
    assert (done.returncode, done.report["verdict"]) == (0, "fits"), done.stderr
