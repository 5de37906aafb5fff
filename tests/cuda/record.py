"""Records the answers of a real GPU, and tells where the null driver's differ from them.

    python -m tests.cuda.record H100 FOLDER [suites]

It needs stock PyTorch and g++. `python -m tests.cuda --gpu H100 --keep FOLDER` then compares fake
cuda with the recording, in place of the null driver.
"""

import argparse
import os
from pathlib import Path

from tests.cuda.compare import judge, report
from tests.cuda.sides import ask, kept_file, save

SUITES = ["float32", "bfloat16", "realistic", "waits", "attention", "recurrent"]
SUITES += ["steps", "allocator"]
# One at a time, as some of them fill the GPU.
ALONE = {"steps", "step_calls", "allocator"}


def record(gpu, suites, folder):
    many = max(1, os.cpu_count() * 3 // 4)
    for suite in suites:
        real = ask("gpu", gpu, [suite], processes=1 if suite in ALONE else many)[suite]
        save(kept_file(folder, gpu, suite), real)
        null = ask("null", gpu, [suite], processes=many, variables={"CUDA_WAITS_BY_WARNING": "1"})
        report(f"{suite} on the null driver", judge(suite, real, null[suite]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.cuda.record", description=__doc__)
    parser.add_argument("gpu", help="the null driver's profile for this GPU")
    parser.add_argument("folder", type=Path)
    parser.add_argument("suites", nargs="*", default=SUITES)
    options = parser.parse_args()
    record(options.gpu, options.suites, options.folder)
