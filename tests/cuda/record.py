"""Records the answers of a real GPU, and beside them those of the null driver under the same torch.

    python -m tests.cuda.record H100 FOLDER [suites]

It needs stock PyTorch and g++. Files in tests/cuda/recordings/ are compared with fake cuda.
"""

import argparse
import os
import subprocess
from pathlib import Path

import torch

from tests.cuda.sides import ask, save

SUITES = ["float32", "bfloat16", "realistic", "waits", "attention", "recurrent"]
SUITES += ["steps", "allocator"]
# One at a time, as some of them fill the GPU.
ALONE = {"steps", "step_calls", "allocator"}


def record(gpu, suites, folder):
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    card = subprocess.check_output(query, text=True).strip()
    header = {"profile": gpu, "card": card, "torch": torch.__version__}
    many = max(1, os.cpu_count() * 3 // 4)
    for suite in suites:
        real = ask("gpu", gpu, [suite], processes=1 if suite in ALONE else many)
        null = ask("null", gpu, [suite], processes=many, variables={"CUDA_WAITS_BY_WARNING": "1"})
        save(
            folder / f"{gpu}-{suite}.json.gz", header | {"gpu": real[suite], "null": null[suite]}, 9
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.cuda.record", description=__doc__)
    parser.add_argument("gpu", help="the null driver's profile for this GPU")
    parser.add_argument("folder", type=Path)
    parser.add_argument("suites", nargs="*", default=SUITES)
    options = parser.parse_args()
    record(options.gpu, options.suites, options.folder)
