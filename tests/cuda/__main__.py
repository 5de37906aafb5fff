"""Compares fake cuda with PyTorch's own CUDA host code, on the null driver.

It fails on any difference that known.py does not explain.
docs/reference/cuda.md describes the suites.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.cuda.compare import differing_calls, judge, report
from tests.cuda.null_driver.build import can_be_built
from tests.cuda.sides import OWN_SUITES, TABLE_SUITES, ask, kept_file, load, save

PROFILES = ["T4", "A100", "A10G", "L40S", "H100", "B200", "RTX5090"]
# The profiles on which a suite runs, if not on the A100 alone.
WHERE = {"attention": PROFILES, "steps": ["A100", "H100"], "realistic": ["A100", "H100"]}
WHERE["compiled"] = ["H100"]


def oracle_of(gpu, suite, options):
    if options.keep is None:
        return ask("null", gpu, [suite], options.entries, options.samples)[suite]
    file = kept_file(options.keep, gpu, suite, options.samples)
    if not file.exists():
        save(file, ask("null", gpu, [suite], "", options.samples)[suite])
    return load(file)


def run(gpu, suite, options):
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(oracle_of, gpu, suite, options)
        ours = ask("fake", gpu, [suite], options.entries, options.samples)[suite]
        oracle = asked.result()
    verdict = judge(suite, oracle, ours)

    def explain(entry, label):
        calls = differing_calls(oracle[entry][label], ours[entry][label])
        return calls[:8] if options.calls else []

    report(f"{suite} on {gpu}", verdict, options.show, explain)
    return not verdict.wrong


def main():
    parser = argparse.ArgumentParser("python -m tests.cuda", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", help=f"some of {', '.join(TABLE_SUITES + OWN_SUITES)}")
    add("--gpu", nargs="+", choices=PROFILES)
    add("--entries", default="", metavar="REGEX")
    add("--samples", type=int, default=0, help="for each entry of OpInfo and ModuleInfo")
    add("--show", type=int, default=1, help="so many differences for each entry")
    add("--calls", action="store_true", help="and what their ATen calls allocate, in order")
    add("--keep", type=Path, metavar="FOLDER", help="the oracle's answers there, for the next run")
    options = parser.parse_args()
    if not can_be_built():
        return print("Skipped: the null driver needs PyPI's torch for CUDA.")
    suites = options.suites or [name for name in TABLE_SUITES + OWN_SUITES if name != "step_calls"]
    runs = [(gpu, suite) for suite in suites for gpu in options.gpu or WHERE.get(suite, ["A100"])]
    return not all([run(gpu, suite, options) for gpu, suite in runs])


sys.exit(main())
