"""A verdict claims no more than the run has seen."""

import json
import signal
import subprocess
import sys

import pytest

from fake_tensor import _C
from fake_tensor._command import largest_fit, visible_devices
from fake_tensor._command.steps import growth
from tests.python_stub.command import run

GIB = 2**30
SET_UP = """\
import os, subprocess, sys, torch
model = torch.nn.Linear(64, 64, device="cuda")
def step(optimizer):
    model(torch.ones(64, device="cuda")).sum().backward()
    optimizer.step()
def take(gibibytes):
    return torch.empty(int(gibibytes * 2**30), dtype=torch.uint8, device="cuda")
"""


def kinds(report):
    return [each["kind"] for each in report["unseen"]]


EVERYTHING_UNSEEN = """
try:
    torch.cuda.caching_allocator_alloc(8)
except Exception:
    pass
subprocess.run([sys.executable, "-S", "-c", "pass"])
if os.fork() == 0:
    try:
        torch.ones(1).cuda()
    finally:
        os._exit(0)
os.wait()
def train():
    first, second = torch.optim.SGD(model.parameters()), torch.optim.Adam(model.parameters())
    kept = []
    while True:
        kept.append(take(1))
        step(first)
train()
"""


def test_each_thing_that_was_not_seen_is_an_entry(tmp_path):
    done = run(tmp_path, SET_UP + EVERYTHING_UNSEEN, "--max-steps", "3")
    assert (done.report["verdict"], done.report["fits_on"]) == ("unknown", [])
    expected = ["caught error", "cut short", "growth", "optimizer", "process", "process"]
    assert sorted(kinds(done.report)) == expected, done.stderr
    for words in (
        "caught at script.py:10",
        "Adam at script.py:21",
        "1.00 GiB with each",
        "step 79",
    ):
        assert words in done.stderr


NOTHING_UNSEEN = """
if __name__ == "__main__":
    subprocess.run(["true"]), subprocess.run([sys.executable, "-c", "import torch"])
    ask = lambda _: torch.cuda.is_available()
    list(torch.utils.data.DataLoader(range(2), num_workers=1, worker_init_fn=ask))
    model.weight.cpu().untyped_storage().data_ptr(), torch.cuda.temperature()
    on_cpu = torch.optim.SGD([torch.ones(1)])
    optimizer = torch.optim.SGD(model.parameters())
    optimizer, losses = torch.optim.Adam(model.parameters()), []
    while True:
        scores = torch.randn(9, device="cuda")
        losses.append(scores[scores > 0].sum())
        step(optimizer)
"""


def test_what_cannot_matter_does_not_cost_the_answer(tmp_path):
    report = run(tmp_path, SET_UP + NOTHING_UNSEEN, "--max-steps", "3").report
    assert (report["verdict"], kinds(report)) == ("fits", ["cut short"]), report["unseen"]
    assert "assumed" not in report["reason"] and "worst_peak_reserved" not in report


def test_a_script_that_never_used_a_gpu_has_shown_nothing(tmp_path):
    report = run(tmp_path, "import torch; torch.ones(1)", "--max-steps", "2").report
    assert (report["verdict"], kinds(report)) == ("unknown", ["no GPU"])
    assert "--max-steps had no effect" in report["notes"][0]


@pytest.mark.parametrize(
    ("amounts", "tensors", "each_step"),
    [
        ([5], [1], 0),
        ([1, 3], [1, 2], 2),
        ([1, 3], [1, 1], 0),
        ([1, 2, 2], [1, 2, 2], 0),
        ([1, 1, 3, 3], [1, 1, 2, 2], 1),
        ([4, 9, 5, 6], [1, 1, 1, 1], 0),
        ([90, 100, 128], [1, 1, 1], 0),
        ([10, 20, 30], [1, 1, 1], 10),
        ([9, 2, 11, 4], [1, 2, 3, 4], 1),
    ],
)
def test_growth_is_a_rise_that_batches_do_not_explain(amounts, tensors, each_step):
    assert growth(amounts, tensors) == each_step


def test_one_step_proves_a_fit_only_with_room_for_what_it_keeps(tmp_path):
    source = SET_UP + "take(50); state = take(40); step(torch.optim.SGD(model.parameters()))"
    assert kinds(run(tmp_path, source, "--max-steps", "1").report)[0] == "one step"


@pytest.mark.parametrize(
    ("ranks", "spare", "verdict"),
    [(1, 0.6, "does not fit"), (1, 0.7, "tight"), (1, 1, "fits"), (8, 0.7, "does not fit")]
    + [(8, 1.5, "tight"), (8, 3, "fits")],
)
def test_memory_outside_the_allocator_decides_a_narrow_fit(tmp_path, ranks, spare, verdict):
    source = "import torch.distributed as dist; dist.init_process_group('nccl')\n"
    source += f"dist.all_reduce(take(79.19 - {spare}))"
    options = ["--gpu", "H100", "--nproc-per-node", str(ranks), "--ranks", "0"]
    report = run(tmp_path, SET_UP + source, *options).report
    assert report["verdict"] == verdict and bool(report["memory"][0]["nccl"]) == (ranks > 1)


def test_the_context_grows_with_the_gpu():
    contexts = [_C.Gpu(name).context for name in ("T4", "RTX4090", "A100", "B200")]
    assert contexts == sorted(set(contexts))


ROUTED = """
experts = torch.randn(2**16, 64, device="cuda").topk(2).indices
for count in torch.bincount(experts.flatten(), minlength=64).tolist():
    take(count / 2**9)
"""
COUNTED = "take(1 + (torch.randn(128, device='cuda') > 0).sum().item() * 127 / 128)"


@pytest.mark.parametrize(("source", "assumed"), [(ROUTED, 4), (COUNTED, 1)])
def test_a_fit_that_rests_on_an_assumption_is_tight_and_has_both_peaks(tmp_path, source, assumed):
    report = run(tmp_path, SET_UP + source).report
    peaks = report["memory"][0]["peak_reserved"], report["worst_peak_reserved"]
    assert (report["verdict"], [peak // GIB for peak in peaks]) == ("tight", [assumed, 128])
    assert all(_C.format_bytes(peak) in report["reason"] for peak in peaks)


@pytest.mark.parametrize(("then", "verdict"), [("take(9)", "fits"), ("pass", "does not fit")])
def test_a_script_that_catches_a_full_device_is_judged_by_how_it_ends(tmp_path, then, verdict):
    source = f"try:\n    [take(0.1) for _ in range(999)]\nexcept RuntimeError:\n    pass\n{then}"
    assert run(tmp_path, SET_UP + source, "--enforce-memory").report["verdict"] == verdict


STEPS = {
    "whole": "optimizer = torch.optim.SGD(parameters)\nupdate = optimizer.step",
    "an optimizer each": """
each = [torch.optim.SGD([x]) for x in parameters]
update = lambda: [optimizer.step() for optimizer in each]""",
    "in pieces": """
optimizer, pieces = torch.optim.SGD(parameters), [x.detach() for x in parameters]
def update():
    for piece in pieces:
        optimizer.param_groups[0]["params"] = [piece]
        optimizer.step()""",
}
LOOP = """
for number in range(9):
    print(number)
    for _ in range(50 if number in (0, 2) else 1):
        model(torch.ones(2**16, 64, device="cuda"))
    update()
"""


@pytest.mark.parametrize("way", STEPS)
def test_steps_are_counted_as_the_user_does_and_a_typical_one_is_timed(tmp_path, way):
    source = SET_UP + "parameters = list(model.parameters())\n" + STEPS[way] + LOOP
    done = run(tmp_path, source, "--max-steps", "3")
    assert (done.stdout, done.report["verdict"]) == ("0\n1\n2\n", "fits"), done.stderr
    time = done.report["time"]
    assert (time["steps"], time["per_step"]["flops"]) == (3, 2 * 2**16 * 64 * 64)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_run_that_is_ended_reports_what_it_has_seen(tmp_path, number):
    source = SET_UP + "import time; kept = take(3); print(flush=True); time.sleep(99)"
    (tmp_path / "script.py").write_text(source)
    line = [sys.executable, "-m", "fake_tensor", "--json", "report.json", "script.py"]
    with subprocess.Popen(line, cwd=tmp_path, stdout=-1, start_new_session=True) as command:
        command.stdout.readline()
        command.send_signal(number)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (command.returncode, report["verdict"]) == (128 + number, "unknown")
    assert report["memory"][0]["peak_allocated"] // GIB == 3


def test_only_cards_with_the_dtypes_of_the_job_have_room_for_it(tmp_path):
    names = run(tmp_path, SET_UP + "model.to(torch.float8_e4m3fn)").report["fits_on"]
    assert "L4" in names and min(_C.Gpu(name).capability for name in names) == 89


@pytest.mark.parametrize(
    ("value", "count"), [("0,1", 2), (" 3, 5 ", 2), ("1,1,2", 1), ("0,-1,2", 1), ("GPU-a", 1)]
)
def test_visible_devices_are_read_as_cuda_reads_them(value, count):
    assert visible_devices.count(value, 8) == count


def test_the_variable_is_honoured_also_when_the_script_sets_it(tmp_path):
    source = """if 1:
        import os, torch
        print(torch.cuda.device_count())
        os.environ["CUDA_VISIBLE_DEVICES"] = "5"
        print(torch.cuda.device_count())
    """
    assert run(tmp_path, source, variables={"CUDA_VISIBLE_DEVICES": "2,5"}).stdout == "2\n1\n"


def test_a_longer_run_confirms_the_largest_fit(tmp_path):
    source = """optimizer = torch.optim.SGD(model.parameters())
for length in [1, 1, 4] * 30:
    take(int(sys.argv[1]) * length), step(optimizer)"""
    done = run(tmp_path, SET_UP + source, "--largest-fit", arguments=["{}"])
    assert done.report["largest_fit"] == 19 and "19, which ran for 50 steps" in done.stderr


@pytest.mark.parametrize(
    ("runs", "answer"),
    [
        (lambda n: n % 8 == 0, 256),
        (lambda n: n > 1, 259),
        (lambda n: n.bit_count() == 1, 256),
        (lambda n: n <= 100, 100),
        (lambda n: False, None),
    ],
)
def test_a_failure_says_nothing_about_memory(monkeypatch, tmp_path, runs, answer):
    def job(_options, words, is_trial):
        value = int(words[0])
        device = {"capacity": 259, "context": 0, "nccl": 0, "peak_after_recovery": None}
        device |= {"other_processes": 0}
        device |= {"peak_reserved": value, "fits": value <= 259}
        verdict = "unknown" if not runs(value) else "fits" if value <= 259 else "does not fit"
        return {"memory": [device] * runs(value), "exit_status": int(not runs(value))} | {
            **{"verdict": verdict, "reason": "", "unseen": [], "notes": [], "time": {"steps": 0}},
            **{"is_cut_short": False, "outputs": str(tmp_path / "run/outputs")},
        }

    monkeypatch.setattr(largest_fit.job, "run", job)
    options = largest_fit.argparse.Namespace(max_steps=None, is_python=False)
    report, _ = largest_fit.search(options, ["{}"])
    found = report["largest_fit"]
    assert found == answer or answer / 1.02 <= found <= answer and runs(found)
    assert len(report["tried"]) <= 20


@pytest.mark.parametrize(
    ("work", "verdict"), [("take(0.1)", "unknown"), ("take(50)", "fits"), ("step(sgd)", "fits")]
)
def test_a_recovery_from_a_full_device_needs_work_after_it(tmp_path, work, verdict):
    source = "sgd = torch.optim.SGD(model.parameters()); step(sgd)\ntry: take(100)\n"
    source += f"except torch.OutOfMemoryError: {work}"
    report = run(tmp_path, SET_UP + source, "--enforce-memory").report
    assert (report["verdict"], kinds(report)) == (verdict, ["recovery"])


@pytest.mark.parametrize(
    "work",
    [
        "take(torch.randint(1, 200, (), device='cuda').item())",
        "take(100 * (torch.rand(1, device='cuda').item() > 0.5))",
        "take(100 * (model(model.bias).argmax().item() != 0))",
        "take((model(model.bias.expand(64, 64)).argmax(1) == 0).sum().item() * 2 * (index == 3))",
    ],
)
def test_the_second_run_meets_what_other_values_would_allocate(tmp_path, work):
    loop = f"for index in range(5): {work}; take(index == 3); step(sgd)"
    report = run(tmp_path, SET_UP + "sgd = torch.optim.SGD(model.parameters())\n" + loop).report
    assert report["verdict"] == "tight" and "A100-80GB" not in report["fits_on"]


def test_a_loop_that_catches_everything_still_ends(tmp_path):
    loop = (
        "sgd = torch.optim.SGD(model.parameters())\nwhile True:\n  try: step(sgd)\n  except: pass"
    )
    assert run(tmp_path, SET_UP + loop, "--max-steps", "2").report["time"]["steps"] == 2


def test_a_loop_that_draws_until_it_is_lucky_ends_in_the_worst_run_too(tmp_path):
    source = """
import torch
while (torch.randn(8, device="cuda") > 2).any():
    pass
"""
    report = run(tmp_path, source).report
    assert report["worst_peak_reserved"] and len(report["unseen"]) == 1


def test_a_loss_on_random_weights_needs_no_second_run(tmp_path):
    script = """
import torch
print(torch.nn.Linear(8, 8, device="cuda")(torch.randn(8, device="cuda")).sum().item())
"""
    report = run(tmp_path, script).report
    assert len(report["assumptions"]) == 1 and "worst_peak_reserved" not in report


OWN_ASSEMBLY = """
import triton, triton.language as tl
@triton.jit
def reverse_bits(x):
    found = tl.load(x + tl.arange(0, 64))
    found = tl.inline_asm_elementwise("brev.b32 $0, $1;", "=r,r", [found], tl.int32, True, 1)
    tl.store(x + tl.arange(0, 64), found)
@triton.jit
def clear(x):
    tl.store(x + tl.arange(0, 64), 0)
for kernel in (reverse_bits, clear):
    kernel[(1,)](torch.ones(64, dtype=torch.int32, device="cuda"))
"""


def test_a_kernel_whose_time_is_a_guess_is_named(tmp_path):
    pytest.importorskip("triton")
    report = run(tmp_path, SET_UP + OWN_ASSEMBLY).report
    (only,) = report["unseen"]
    assert report["verdict"] == "fits" and "kernel reverse_bits could not" in only["cause"]
