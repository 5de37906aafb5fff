"""Records what a real GPU gives for the conformance cases. It needs only stock PyTorch.

The conformance run compares fake cuda with each file in tests/conformance/recordings/.
"""

import argparse
import gzip
import json
import os
import re
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import torch

from tests.conformance.entries import entries
from tests.conformance.judge import rejection_depends_on_data
from tests.conformance.outcome import Outcome, observe
from tests.conformance.suites import SUITES, cases_of
from tests.conformance.workers import Job, run_jobs

FOLDER = Path(__file__).parent / "recordings"
# The cuda suite repeats float32's samples.
RECORDED_SUITES = [suite for suite in SUITES if suite != "cuda"]


def _key(entry, suite, case):
    """It holds the arguments, so a sample that another PyTorch makes differently is missed."""
    arguments = re.sub(r" at 0x[0-9a-f]+", "", case.call.arguments())
    return f"{entry.name} {suite} {case.label}: {arguments}"


def _record(key, case, device):
    on_cpu = observe(case.call, with_values=True)
    if on_cpu.failed_in and rejection_depends_on_data(case.call, on_cpu):
        return {}
    outcome = observe(case.call, device, with_values=True)
    try:
        torch.get_device_module(device).synchronize()
    except RuntimeError:
        os.abort()  # after a device-side assertion, only a new process can use the GPU
    if case.only_if_rejected and not outcome.failed_in and on_cpu.failed_in is None:
        return {}
    return {key: asdict(outcome)}


def _jobs(device, name):
    for entry in entries(f"^{re.escape(name)}$"):
        for suite, case in cases_of(entry, RECORDED_SUITES, None):
            key = _key(entry, suite, case)
            yield Job(key, partial(_record, key, case, device))


def record(path, device, pattern):
    gpu = torch.cuda.get_device_name() if device == "cuda" else None
    names, outcomes = list(dict.fromkeys(entry.name for entry in entries(pattern))), {}
    # CUDA does not survive a fork.
    for found in run_jobs(names, partial(_jobs, device), start_method="spawn"):
        outcomes |= found
    header = {"torch": torch.__version__, "device": device, "gpu": gpu}
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f"{path.name}.part")
    unfinished.write_bytes(gzip.compress(json.dumps(header | {"outcomes": outcomes}).encode()))
    unfinished.replace(path)
    print(f"recorded {len(outcomes)} cases in {path}")


class Recording:
    def __init__(self, path):
        content = json.loads(gzip.decompress(path.read_bytes()))
        self.device = content["device"]
        self._outcomes = content["outcomes"]

    def cases_of(self, entry, suites, cap):
        for suite, case in cases_of(entry, [s for s in suites if s in RECORDED_SUITES], cap):
            if recorded := self._outcomes.get(_key(entry, suite, case)):
                yield suite, replace(case, device=self.device, expected=Outcome(**recorded))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.conformance.recording", description=__doc__)
    parser.add_argument("file", type=Path, help="such as tests/conformance/recordings/a100.json.gz")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--entries", default="", help="a regex for their names")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("this machine has no GPU to record")
    record(options.file, options.device, options.entries)
