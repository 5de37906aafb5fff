"""Runs every suite of `make conformance` that uses PyTorch's sample tables, on a few entries.

The entries are compared with the real CPU, replayed without Python, and compared with PyTorch's
CUDA host code. `make test` is the complement: all entries, with one sample each in a few suites.
"""

import argparse
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.conformance.__main__ import keep_bytecode
from tests.cuda.compare import judge, report
from tests.cuda.null_driver.build import can_be_built
from tests.cuda.sides import TABLE_SUITES, ask


def chosen_names(seed, count):
    from tests.conformance.entries import entries

    return sorted(random.Random(seed).sample(sorted({entry.name for entry in entries()}), count))


def agrees_with_the_cpu(pattern):
    command = [sys.executable, "-m", "tests.conformance", "--replay", pattern]
    return subprocess.run(command, check=False).returncode == 0


def agrees_with_the_host_code(pattern):
    if not can_be_built():
        print("Skipped: the null driver needs PyPI's torch for CUDA.")
        return True
    with ThreadPoolExecutor() as pool:
        sides = ["null", "fake"]
        oracle, ours = pool.map(lambda side: ask(side, "A100", TABLE_SUITES, pattern), sides)
    verdicts = {suite: judge(suite, oracle[suite], ours[suite]) for suite in TABLE_SUITES}
    for suite, verdict in verdicts.items():
        report(f"{suite} on A100", verdict)
    compared = any(verdict.compared for verdict in verdicts.values())
    return compared and not any(verdict.wrong for verdict in verdicts.values())


def main():
    parser = argparse.ArgumentParser("python -m tests.conformance.sample", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="decides which entries run")
    parser.add_argument("--entries", type=int, default=40, help="how many entries run")
    options = parser.parse_args()
    keep_bytecode()
    names = chosen_names(options.seed, options.entries)
    print(f"Seed {options.seed} chose {', '.join(names)}", flush=True)
    pattern = f"^({'|'.join(map(re.escape, names))})$"
    return not all([agrees_with_the_cpu(pattern), agrees_with_the_host_code(pattern)])


if __name__ == "__main__":
    sys.exit(main())
