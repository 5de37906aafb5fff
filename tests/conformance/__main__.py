"""Compares the mode with real CPU execution of PyTorch's OpInfo and ModuleInfo samples.

Prints each entry's disagreements, with the first ATen call at fault, and then the figures. Tensors
are written dtype[sizes]:[strides]+offset. Fails on a disagreement that known.py does not explain.
"""

import argparse
import importlib.util
import itertools
import sys
from functools import partial
from pathlib import Path

SUITES = ["float32", "bfloat16", "layouts", "integers", "dtypes", "degenerate", "out", "in_place"]
SUITES += ["errors", "cuda", "cuda_dtypes"]


def parse_arguments():
    parser = argparse.ArgumentParser("python -m tests.conformance", description=__doc__)
    parser.add_argument("entries", nargs="?", default="", help=r"a regex: '^(add|nn\.Linear)$'")
    parser.add_argument("-s", "--suites", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("-n", "--samples", type=int, help="at most so many per entry and suite")
    parser.add_argument("--show", type=int, default=3, help="kinds of failure shown per entry")
    parser.add_argument("--known", action="store_true", help="show explained disagreements too")
    parser.add_argument("--peers", action="store_true", help="measure PyTorch's fake modes too")
    parser.add_argument(
        "--replay",
        action=argparse.BooleanOptionalAction,
        help="replay the ATen calls without Python (the default when no entries are named)",
    )
    return parser.parse_args()


def keep_bytecode():
    """Where torch was installed without bytecode, compiling its tables triples the start-up."""
    if not Path(importlib.util.find_spec("torch").cached).exists():
        sys.pycache_prefix = str(Path(__file__).parents[2] / "build" / "bytecode")
        sys.dont_write_bytecode = False


def check(mode, chosen, cases_of, options, *, blame=True):
    """Runs one of our modes, and prints its disagreements as they come."""
    from tests.conformance import report
    from tests.conformance.run import run

    everything = []
    stream = run(mode, chosen, cases_of, blamed=options.show if blame else 0)
    for _, group in itertools.groupby(stream, lambda result: result.entry):
        results = list(group)
        everything += results
        if bad := [r for r in results if r.bad and (options.known or not r.explanation)]:
            print(*report.disagreements(bad, options.show), sep="\n", flush=True)
    return everything


def main(options):
    # These take seconds to import, which --help should not wait for.
    from tests.conformance import replay, report, suites
    from tests.conformance.entries import entries
    from tests.conformance.known import IS_NEWEST_TORCH
    from tests.conformance.modes import PEERS, Ours
    from tests.conformance.run import run

    chosen = entries(options.entries)
    if not chosen:
        return f"no entry matches {options.entries!r}"
    everything = {"suites": options.suites, "cap": options.samples}
    sampled = everything | {"cap": options.samples or 12}

    ours = check(Ours(), chosen, partial(suites.cases_of, **everything), options)
    columns = {Ours().name: ours}
    if options.replay or (options.replay is None and not options.entries):
        if not replay.PROGRAM.exists():
            return f"{replay.PROGRAM} is missing: build it, or pass --no-replay"
        on_cpu = {"suites": [suite for suite in options.suites if "cuda" not in suite]}
        mode, cases_of = replay.WithoutPython(), partial(suites.cases_of, **sampled | on_cpu)
        print(f"-- {mode.name}", flush=True)
        columns[mode.name] = check(mode, chosen, cases_of, options, blame=False)

    problems = [problem for column in columns.items() for problem in report.problems(*column)]
    if IS_NEWEST_TORCH and not options.entries:
        problems += report.missed_targets(ours)
    for peer in PEERS if options.peers else ():
        with_targets = {"suites": [suite for suite in options.suites if suite in report.TARGETS]}
        cases_of = partial(suites.cases_of, **sampled | with_targets)
        columns[f"PyTorch's {peer.name}"] = list(run(peer, chosen, cases_of))
    print(f"\n{report.table(columns)}")
    return "\n".join(problems) or None


if __name__ == "__main__":
    keep_bytecode()
    sys.exit(main(parse_arguments()))
