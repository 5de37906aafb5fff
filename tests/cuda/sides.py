"""Puts the questions to a side: fake_tensor, stock PyTorch on the null driver, or a real GPU."""

import gzip
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.cuda.null_driver.build import ROOT, build

# These come from OpInfo and ModuleInfo. All but the last four are those of tests/conformance.
TABLE_SUITES = ["float32", "bfloat16", "layouts", "integers", "dtypes", "degenerate", "out"]
TABLE_SUITES += ["in_place", "errors", "devices", "two_gpus", "limits", "deterministic"]
OWN_SUITES = sorted(path.stem for path in Path(__file__).with_name("suites").glob("*.py"))


def load(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def save(path, answers):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(json.dumps(answers, sort_keys=True).encode(), 4, mtime=0))


def kept_file(folder, gpu, suite, samples=0):
    return folder / f"{gpu}-{suite}-{samples}.json.gz"


def environment_of(side, gpu):
    # Some of OpInfo's samples come from sets, and all sides need them in one order.
    variables = {"CUDA_SIDE": side, "NULL_GPU": gpu, "PYTHONHASHSEED": "0"}
    variables["TORCH_CPP_LOG_LEVEL"] = "ERROR"  # the allocator warns of each full device
    if side == "null":
        library = build()
        variables["LD_PRELOAD"] = str(library)
        # What is tuned on the null driver must stay out of the caches of real runs.
        for name in ("PYTORCH_KERNEL_CACHE_PATH", "TORCHINDUCTOR_CACHE_DIR", "TRITON_LIBCUDA_PATH"):
            variables[name] = str(library.parent)
        variables["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    return os.environ | variables


def ask(side, gpu, suites, entries="", samples=0, processes=1, variables=None):
    """{suite: {entry: {label: answers}}}. A question that crashed its process has no answers."""
    command = [sys.executable, "-m", "tests.cuda.questions", f"--entries={entries}"]
    command += [f"--samples={samples}"]
    environment = environment_of(side, gpu) | (variables or {})
    answers = {suite: {} for suite in suites}
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{part}.json.gz") for part in range(processes)]
        running = [
            subprocess.Popen(
                [*command, "--part", str(part), str(processes), file, *suites],
                cwd=ROOT,
                env=environment,
            )
            for part, file in enumerate(files)
        ]
        if any([process.wait() for process in running]):
            raise RuntimeError(f"the {side} side failed to answer")
        for file in files:
            for suite, found in load(file).items():
                answers[suite] |= found
    return answers
