"""Several configurations under one command."""

import os
import re
import signal
import subprocess
import sys

import pytest

from tests.python_stub.command import run

GIB = 2**30
TRAIN = """
import sys, torch
batch, width = map(int, sys.argv[1:3])
if width == 3:
    raise ValueError("a width of <b>3</b>")
print("a line of the script")
weight = torch.nn.Parameter(torch.empty(width, width, device="cuda"))
optimizer = torch.optim.SGD([weight])
kept = torch.empty(batch * 2**30, dtype=torch.uint8, device="cuda")
for _ in range(3):
    (torch.empty(batch * 256, width, device="cuda") @ weight).sum().backward()
    optimizer.step()
"""


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    options = "--gpu", "L4, H100", "--sweep", "batch=30,1", "--sweep", "width=3,4096"
    options += "--price", "h100=$3,L4=0.01", "--html", "page.html"
    arguments = "{batch}", "{width}", "{other}"
    return run(tmp_path_factory.mktemp("sweep"), TRAIN, *options, arguments=arguments)


def test_each_combination_is_a_row_and_the_best_is_first(sweep):
    rows = [(row["gpu"], *row["arguments"], row["verdict"]) for row in sweep.report["sweep"]]
    assert rows[:4] == [
        ("L4", "1", "4096", "{other}", "fits"),
        ("H100", "1", "4096", "{other}", "fits"),
        ("H100", "30", "4096", "{other}", "fits"),
        ("L4", "30", "4096", "{other}", "does not fit"),
    ]
    assert [row[2:] for row in rows[4:]] == [("3", "{other}", "unknown")] * 4
    assert (sweep.returncode, sweep.stdout) == (0, "")
    assert "8 of 8" in sweep.stderr


def test_a_row_has_the_figures_of_a_single_run(sweep, tmp_path):
    single = run(tmp_path, TRAIN, "--gpu", "H100", "--price", "3", arguments=["30", "4096"])
    row, time = sweep.report["sweep"][2], single.report["time"]
    assert row["peak_reserved"] == single.report["memory"][0]["peak_reserved"] > 30 * GIB
    assert (row["seconds"], row["range"]) == (time["per_step"]["seconds"], time["range"])
    assert row["cost"] == single.report["cost"] == pytest.approx(row["seconds"] * 3 / 3600)
    assert "which costs" in single.stderr


def test_a_row_that_fails_names_its_error(sweep):
    row = sweep.report["sweep"][-1]
    assert (row["exit_status"], row["seconds"]) == (1, None)
    assert row["error"] == "ValueError: a width of <b>3</b>"
    assert re.search(r"^8 .* unknown .*ValueError: a width", sweep.stderr, re.MULTILINE)


def test_the_page_has_a_point_for_each_row_that_ran(sweep):
    page = (sweep.folder / "page.html").read_text()
    points = [tuple(map(float, x)) for x in re.findall(r'<circle cx="(.*?)" cy="(.*?)"', page)]
    assert len(points) == 4
    assert points[1][0] < points[2][0] < points[3][0]  # slower to the right
    assert points[1][1] > points[2][1]  # more memory is higher
    assert "<b>" not in page and "&lt;b&gt;3" in page


def test_the_cost_counts_every_gpu_of_the_job(tmp_path):
    script = "import torch.distributed as dist; dist.init_process_group('nccl')\n" + TRAIN
    options = "--price", "3600", "--nproc-per-node", "8", "--nnodes", "2", "--ranks", "0"
    report = run(tmp_path, script, *options, arguments=["1", "64"]).report
    assert report["cost"] == pytest.approx(16 * report["time"]["per_step"]["seconds"])


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two cores")
def test_runs_go_on_at_once_and_a_signal_ends_them_all(tmp_path):
    (tmp_path / "script.py").write_text(
        "import os, time\nos.write(int(os.environ['PIPE']), b'!')\ntime.sleep(600)\n"
    )
    reading, writing = os.pipe()
    command = [sys.executable, "-m", "fake_tensor", "--sweep", "x=1,2,3", "script.py", "{x}"]
    environment = os.environ | {"PIPE": str(writing)}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, pass_fds=[writing]) as process:
        os.close(writing)
        with open(reading, "rb") as pipe:
            assert pipe.read(2) == b"!!"
            process.send_signal(signal.SIGTERM)
            assert len(pipe.read()) <= 1  # it ends when no process has it open
        assert process.wait() == 130


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--sweep batch", "expected NAME=VALUES"),
        ("--sweep size=1,2", "needs {size} among"),
        ("--sweep x=1 --sweep x=2", "names x twice"),
        ("--gpu H100,H1000", "no GPU profile 'H1000'"),
        ("--gpu H100,L4 --price H100=2", "none for L4"),
        ("--gpu H100,L4 --keep logs", "--keep is for a single run"),
        ("--price nan", "expected a number"),
        ("--sweep x=" + ",".join(map(str, range(1001))), "at most 1000 combinations"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_named_before_anything_runs(options, message, monkeypatch, capsys):
    from fake_tensor._command import arguments

    monkeypatch.setattr(sys, "argv", ["fake-tensor", *options.split(), __file__, "{x}"])
    monkeypatch.setenv("PATH", os.environ["PATH"])
    with pytest.raises(SystemExit, match="2"):
        arguments.parse(arguments.new_parser())
    assert message in capsys.readouterr().err
