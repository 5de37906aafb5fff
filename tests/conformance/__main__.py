"""Compares the mode with real CPU execution of PyTorch's OpInfo and ModuleInfo samples.

Prints each entry's disagreements, with the first ATen call at fault, and then the figures. Tensors
are written dtype[sizes]:[strides]+offset. Fails on a disagreement that known.py does not explain.
"""

import argparse
import importlib.util
import itertools
import sys
from pathlib import Path

SUITES = "float32 bfloat16 layouts integers dtypes degenerate out in_place errors cuda".split()


def parse_arguments():
    parser = argparse.ArgumentParser("python -m tests.conformance", description=__doc__)
    parser.add_argument("entries", nargs="?", default="", help=r"a regex: '^(add|nn\.Linear)$'")
    parser.add_argument("-s", "--suites", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("-n", "--samples", type=int, help="at most so many per entry and suite")
    parser.add_argument("--show", type=int, default=3, help="kinds of failure shown per entry")
    parser.add_argument("--known", action="store_true", help="show explained disagreements too")
    parser.add_argument("--peers", action="store_true", help="measure PyTorch's fake modes too")
    return parser.parse_args()


def keep_bytecode():
    """Where torch was installed without bytecode, compiling its tables triples the start-up."""
    if not Path(importlib.util.find_spec("torch").cached).exists():
        sys.pycache_prefix = str(Path(__file__).parents[2] / "build" / "bytecode")
        sys.dont_write_bytecode = False


def main(options):
    # These take seconds to import, which --help should not wait for.
    from tests.conformance import report
    from tests.conformance.entries import entries
    from tests.conformance.modes import PEERS, Ours
    from tests.conformance.run import run

    chosen = entries(options.entries)
    if not chosen:
        return f"no entry matches {options.entries!r}"
    ours = []
    stream = run(Ours(), chosen, options.suites, cap=options.samples, blamed=options.show)
    for _, results in itertools.groupby(stream, lambda result: result.entry):
        results = list(results)
        ours += results
        if bad := [r for r in results if r.bad and (options.known or not r.explanation)]:
            print(*report.disagreements(bad, options.show), sep="\n", flush=True)

    columns = {Ours.name: ours}
    for peer in PEERS if options.peers else ():
        suites = [suite for suite in options.suites if suite in report.TARGETS]
        columns[peer.name] = list(run(peer, chosen, suites, cap=options.samples or 12))
    print(f"\n{report.table(columns)}")

    problems = [] if options.entries else list(report.missed_targets(ours))
    if unexplained := {r.entry for r in ours if r.bad and not r.explanation}:
        problems.append(f"{len(unexplained)} entries have disagreements that are not explained")
    return "\n".join(problems) or None


if __name__ == "__main__":
    keep_bytecode()
    sys.exit(main(parse_arguments()))
