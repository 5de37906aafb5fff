"""Whole training steps: beside stock PyTorch on the null driver, and under the command."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.report import TURNS, Figure, at_least, at_most, ratio, table

ROOT = Path(__file__).parents[1]
MODELS = {
    "resnet50": "ResNet-50",
    "gpt2": "GPT-2",
    "llama_8b_checkpointed": "Llama-3 8B, checkpointed",
}

# It prints the seconds of its best step, and the peak, which shows that each side did the same.
SCRIPT = """
import contextlib, json, sys, time, torch
sys.path.insert(0, sys.argv[2])
from tests.cuda.models import STEPS
mode = contextlib.nullcontext()
if sys.argv[1] == "mode":
    import fake_tensor
    mode = fake_tensor.FakeTensorMode(gpu="H100", unknown_values="assume")
results = {}
with mode:
    for name in sys.argv[3:]:
        torch.cuda.reset_peak_memory_stats()
        with torch.device("cuda"):
            step = STEPS[name]()
        times = []
        for _ in range(8):
            start = time.clock_gettime(time.CLOCK_MONOTONIC)  # the command leaves this one real
            step()
            times.append(time.clock_gettime(time.CLOCK_MONOTONIC) - start)
        results[name] = min(times), torch.cuda.max_memory_allocated()
        del step
print(json.dumps(results))
"""


def _run(side: str, folder: str) -> dict[str, Any]:
    from tests.cuda.sides import environment_of

    Path(folder, "steps.py").write_text(SCRIPT)
    reports = ["--json", "r.json", "--trace", "t.json", "--html", "r.html"]
    command = ["-m", "fake_tensor", "--gpu", "H100", *reports] if side == "command" else []
    done = subprocess.run(
        [sys.executable, *command, "steps.py", side, ROOT, *MODELS],
        cwd=folder,
        env=environment_of(side, "H100"),
        capture_output=True,
        check=True,
    )
    return json.loads(done.stdout)


def training_steps() -> list[Figure]:
    sides = ("mode", "null", "command")
    with tempfile.TemporaryDirectory() as folder:
        turns = [{side: _run(side, folder) for side in sides} for _ in range(TURNS)]
    figures, rows = [], []
    for name, model in MODELS.items():
        peaks = [turns[0][side][name][1] for side in sides]
        assert max(peaks) < 1.05 * min(peaks), f"{name}: the sides differ in their peaks: {peaks}"
        times = [{side: 1e3 * turn[side][name][0] for side in sides} for turn in turns]
        rows.append([model, *(min(turn[side] for turn in times) for side in sides)])
        work = f"A training step of {model}"
        figures += [
            at_least(1.7, work, "speed-up on the null driver", ratio(times, "null", "mode")),
            at_most(1.25, work, "under the command / in a mode", ratio(times, "command", "mode")),
        ]
    print(table(["A step, ms", "fake_tensor", "null driver", "the command, every report"], rows))
    return figures
