"""`python -m fake_tensor`. Each run imports torch anew, so one script serves several tests."""

import json
import subprocess
import sys

import pytest
import torch

from fake_tensor._command.main import main
from tests.python_stub.command import run

TRAINING = """\
import os, sys, threading, torch, torch.distributed as dist
import sibling
assert sys.argv[1:] == ["--gpu", "mine"] and __name__ == "__main__"
assert torch.cuda.device_count() == 2
model = torch.nn.Linear(1024, 1024).cuda()
for step in range(3):
    print(model(torch.randn(8, 1024, device="cuda")).sum().item())
torch.cuda.reset_peak_memory_stats()
threading.Thread(target=lambda: torch.empty(2**33, device="cuda:1")).start()
if dist.is_available():
    dist.init_process_group("nccl", rank=0, world_size=2)
    dist.all_reduce(torch.ones(1, device="cuda"), group=dist.new_group(backend="nccl"))
    dist.destroy_process_group()
    dist.init_device_mesh("cuda", (1,))
os.chdir("..")
sys.exit(3)
"""


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    (folder / "sibling.py").touch()
    options = ["--gpu", "t4", "--devices", "2", "--trace", "trace.json"]
    return run(folder, TRAINING, *options, arguments=["--gpu", "mine"])


def test_output_and_status_are_the_scripts(training):
    assert (training.returncode, training.stdout) == (3, "0.0\n" * 3), training.stderr
    assert training.report["exit_status"] == 3


@pytest.mark.skipif(not torch.distributed.is_available(), reason="it has no ranks")
def test_the_report_says_what_stood_in_for_other_ranks(training):
    assert "of 2 ranks, 0 ran, and each other one was taken to be like" in training.stderr


def test_the_report_tells_what_fits_and_where_the_host_waits(training):
    first, second = training.report["memory"]
    assert first["fits"] and first["peak_allocated"] >= 4 * 1024 * 1025
    assert not second["fits"] and second["peak_allocated"] == 2**35
    for line in (
        "cuda:1: 32.00 GiB allocated, 32.00 GiB reserved, of 14.58 GiB: DOES NOT FIT",
        "script.py:5: aten::_to_copy copies 4.00 MiB from cpu to cuda:0 (2 calls)",
        "script.py:7: aten::_local_scalar_dense waits for cuda:0 (3 calls)",
        "script.py:7: aten::_local_scalar_dense gave 0.0 (3 calls)",
    ):
        assert line in training.stderr


def test_the_trace_has_the_peak_and_each_transfer(training):
    events = json.loads((training.folder / "trace.json").read_text())["traceEvents"]
    peak = max(e["args"]["allocated"] for e in events if e["ph"] == "C" and e["pid"] == 1)
    assert peak == training.report["memory"][0]["peak_allocated"]
    has_ranks = torch.distributed.is_available()
    instants = [event["name"] for event in events if event["ph"] == "i"]
    assert instants == ["host_to_device"] * 2 + ["synchronization"] * 3 + ["collective"] * has_ranks


def test_memory_is_enforced_on_request(tmp_path):
    source = "import torch; torch.empty(2**40, device='cuda')"
    done = run(tmp_path, source, "--enforce-memory")
    assert done.returncode == 1 and torch.OutOfMemoryError.__name__ in done.stderr
    assert [device["fits"] for device in done.report["memory"]] == [False]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.py"], "no file missing.py"),
        (["--gpu", "H1", __file__], "The choices are"),
        (["--devices", "0", __file__], "between 1 and 64"),
        (["--json", "no/such/folder.json", __file__], "cannot write"),
        (["--json", __file__, __file__], "is no report to replace"),
        (["--max-steps", "0", __file__], "positive whole number"),
        (["--assume", "train.py=1", __file__], "FILE:LINE=VALUE"),
        (["--largest-fit", __file__], "needs {} among"),
        (["--nproc-per-node", "2", "--ranks", "2", __file__], "has no rank 2"),
        (["--ranks", "a", __file__], "such as 0,3"),
        (["--gpu", "H100"], "required: script"),
    ],
)
def test_bad_arguments_stop_it_before_the_script_runs(arguments, message, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["fake-tensor", *arguments])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(("options", "status"), [([], 1), (["--eager"], 0)])
def test_torch_compile_runs_unless_it_is_skipped(tmp_path, options, status):
    script = "import torch; torch.compile(lambda: torch._dynamo.graph_break(), fullgraph=True)()"
    done = run(tmp_path, script, *options)
    assert done.returncode == status
    assert ("torch.compile was skipped" in done.stderr) == bool(options)


TRAINS = """\
import atexit, itertools, os, pickle, sys, torch
class Config: pass
atexit.register(lambda: pickle.dumps(Config()) and print("pickled"))
model = torch.nn.Linear(4, 4, device="cuda")
optimizer = torch.optim.SGD(model.parameters())
for step in itertools.count():
    loss = model(torch.ones(4, device="cuda")).sum()
    if loss.item() > 100:
        break
    print(step, sys.argv[1:])
    optimizer.step()
"""


def test_max_steps_ends_a_run_cleanly(tmp_path):
    done = run(tmp_path, TRAINS, "--max-steps", "2", arguments=["--", "a"])
    assert done.stdout == "0 ['--', 'a']\n1 ['--', 'a']\npickled\n"
    assert (done.returncode, done.report["verdict"]) == (0, "fits")
    assert "gave 0.0 (2 calls)  # if loss.item() > 100:" in done.stderr


def test_an_assumption_is_overridden_and_no_step_gives_no_verdict(tmp_path):
    done = run(tmp_path, TRAINS, "--assume", "script.py:8=1e3", "--assume=./script.py:1=true")
    assert done.report["verdict"] == "unknown" and "never stepped" in done.report["reason"]
    assert done.report["notes"] == ["--assume had no use, since nothing was assumed at script.py:1"]


@pytest.mark.parametrize(
    ("source", "verdict"),
    [
        ("1 / 0", "unknown"),
        ("import os; os._exit(5)", "unknown"),
        ("import os; os.abort()", "unknown"),
        ("import os, torch; torch.empty(2**40, device='cuda'); os._exit(0)", "does not fit"),
    ],
)
def test_each_way_to_end_gets_a_verdict(tmp_path, source, verdict):
    assert run(tmp_path, source).report["verdict"] == verdict


def test_a_module_runs_and_a_librarys_wait_is_blamed_on_its_caller(tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job/sizes.py").write_text("N = 3")
    source = "from .sizes import N; import copy, sys, torch\n"
    source += "import statistics; statistics.fmean(torch.ones(N).cuda()); print(sys.argv[1:])"
    (tmp_path / "job/__main__.py").write_text(source)
    command = [sys.executable, "-m", "fake_tensor", "-m", "job", "--gpu", "mine"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == "['--gpu', 'mine']\n"
    assert "job/__main__.py:2: aten::_local_scalar_dense waits" in done.stderr


GROWS = """\
import sys, torch
n = int(sys.argv[1])
torch.empty(2**30, dtype=torch.uint8, device="cuda").new_empty(n * n * 1000 + n * 10**6)
open("log.txt", "w").write("a trial")
"""


def test_the_largest_fit_is_found_in_a_few_runs(tmp_path):
    report = run(tmp_path, GROWS, "--gpu", "T4", "--largest-fit", arguments=["{}"]).report
    room = report["gpu"]["memory"] - report["memory"][0]["context"] - 2**30
    truth = max(n for n in range(10**4) if n * n * 1000 + n * 10**6 <= room - 2**21)
    assert truth / 1.02 <= report["largest_fit"] <= truth + 1 and len(report["tried"]) <= 8
    assert "T4" in report["fits_on"] and not (tmp_path / "log.txt").exists()


RANKS = """\
import os, torch, torch.distributed as dist
from torch.distributed import _functional_collectives as collectives
dist.init_process_group("nccl")
rank, size = dist.get_rank(), dist.get_world_size()
assert int(os.environ["LOCAL_RANK"]) == rank % 2 and os.environ["MASTER_PORT"]
torch.cuda.set_device(rank % 2)
count, names, everybody = torch.ones(1, device="cuda"), [f"run of {rank}"], [None] * size
dist.all_reduce(count)
assert count.item() == size == collectives.all_reduce(count / size, "sum", dist.group.WORLD).item()
dist.broadcast_object_list(names)
dist.all_gather_object(everybody, "here")
assert names == ["run of 0"] and everybody == ["here"] * size
if rank == 0:
    torch.save(count, "count.pt")
dist.barrier()
assert torch.load("count.pt").item() == size
if rank == 2:
    dist.send_object_list([2**40], 3)
if rank == 3:
    dist.recv_object_list(names, 2)
    torch.empty(names[0], device="cuda")
"""


def test_the_ranks_that_differ_run_and_the_worst_decides(tmp_path):
    done = run(tmp_path, RANKS, "--nproc-per-node", "2", "--nnodes", "2")
    verdicts = {each["rank"]: each["verdict"] for each in done.report["ranks"]}
    assert verdicts == {0: "fits", 1: "fits", 2: "fits", 3: "does not fit"}, done.stderr
    assert (done.returncode, done.report["verdict"], done.report["rank"]) == (0, "does not fit", 3)
