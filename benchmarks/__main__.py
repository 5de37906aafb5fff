"""Runs the benchmarks, and prints their figures as Markdown tables."""

import argparse
import sys
from collections.abc import Callable

from benchmarks import command, growth, llama, memory, native, operators, start_up, steps, suite
from benchmarks.report import Figure, summary

BENCHMARKS: dict[str, Callable[[], list[Figure]]] = {
    "repeated": operators.repeated,
    "new_shapes": operators.new_shapes,
    "cpp": native.operators,
    "llama_8b": llama.llama_8b,
    "steps": steps.training_steps,
    "suite": suite.suite,
    "building": llama.building_70b,
    "llama_405b": native.llama_405b,
    "real_tensors": native.real_tensors,
    "threads": native.threads,
    "saving": memory.saving,
    "long_run": memory.long_run,
    "growth": growth.growth,
    "import": start_up.import_time,
    "verdict": command.verdict,
    "compiled_again": command.compiled_again,
    "largest_fit": command.largest_fit,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; all by default")
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := [name for name in names if name not in BENCHMARKS]:
        parser.error(f"no benchmark is named {unknown[0]}; choose from {', '.join(BENCHMARKS)}")

    figures = []
    for name in names:
        print(f"==> {name}", file=sys.stderr, flush=True)
        figures += BENCHMARKS[name]()
    print(summary(figures))


if __name__ == "__main__":
    main()
