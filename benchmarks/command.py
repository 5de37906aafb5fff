"""How long a user waits for the command: to start, to compile again, and to search."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.report import TURNS, Figure, at_most, table

LLAMA = Path(__file__).parents[1] / "examples/train_llama.py"

SMALL = """
import time, torch
start = time.process_time()
model = torch.nn.Linear(1024, 1024).cuda()
model(torch.randn(64, 1024, device="cuda")).sum().backward()
print(time.process_time() - start)
"""
COMPILED = """
import torch
from transformers import GPT2Config, GPT2LMHeadModel
with torch.device("cuda"):
    model = torch.compile(GPT2LMHeadModel(GPT2Config(use_cache=False)))
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
for _ in range(2):
    tokens = torch.randint(50257, (8, 1024), device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        loss = model(tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""


class _Folder:
    """To run in. Its runs share a compile cache, which starts out empty."""

    def __init__(self, path: str, script: str) -> None:
        self._project, self._temporary = Path(path, "project"), Path(path, "temporary")
        self._project.mkdir()
        self._temporary.mkdir()
        (self._project / "script.py").write_text(script)
        self.printed = ""

    def seconds(self, *words: str) -> float:
        variables = os.environ | {"TMPDIR": str(self._temporary)}
        start = time.perf_counter()
        self.printed = subprocess.run(
            [sys.executable, *words],
            cwd=self._project,
            env=variables,
            capture_output=True,
            check=True,
        ).stdout.decode()
        return time.perf_counter() - start

    def command(self, *words: str) -> tuple[float, dict[str, Any]]:
        seconds = self.seconds("-m", "fake_tensor", "--gpu", "H100", "--json", "r.json", *words)
        report = json.loads((self._project / "r.json").read_text())
        assert report["verdict"] in ("fits", "tight"), report["reason"]
        return seconds, report


def _ratio(
    limit: float, work: str, sides: list[str], script: str, turn: Callable[[_Folder], list[float]]
) -> list[Figure]:
    rows = []
    for _ in range(TURNS):
        with tempfile.TemporaryDirectory() as path:
            rows.append(turn(_Folder(path, script)))
    print(table([f"{side}, s" for side in sides], rows), flush=True)
    return [at_most(limit, work, " / ".join(sides), median(ours / base for ours, base in rows))]


def verdict() -> list[Figure]:
    def turn(folder: _Folder) -> list[float]:
        seconds, _ = folder.command("script.py")
        own_work = float(folder.printed)
        return [seconds - own_work, folder.seconds("-c", "import torch")]

    sides = ["the command less the script's work", "`import torch`"]
    return _ratio(1.15, "From the command to a verdict", sides, SMALL, turn)


def compiled_again() -> list[Figure]:
    def turn(folder: _Folder) -> list[float]:
        (first, report), (second, again) = (folder.command("script.py") for _ in range(2))
        assert all(again[key] == report[key] for key in ("memory", "time", "transfers"))
        return [second, first]

    return _ratio(1 / 3, "A compiled GPT-2", ["the second run", "the first"], COMPILED, turn)


def largest_fit() -> list[Figure]:
    def turn(folder: _Folder) -> list[float]:
        words = "script.py", "--fused", "--tokens"
        search, found = folder.command("--largest-fit", *words, "{}")
        one, report = folder.command(*words, str(found["largest_fit"]))
        assert report["memory"] == found["memory"]
        return [search, one]

    sides = ["the search", "one run"]
    return _ratio(2.5, "`--largest-fit` on Llama-3 8B", sides, LLAMA.read_text(), turn)
