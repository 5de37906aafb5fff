"""Prints the errors of the estimates. docs/reference/time.md names the measurements."""

import argparse
import itertools
import pickle
import warnings
from pathlib import Path

import numpy as np

from benchmarks.report import table
from benchmarks.step_time.fit import CLASSES, Model
from benchmarks.step_time.workloads import WORKLOADS, Result


def _group(result: Result) -> tuple[str, str]:
    return result.source, "" if result.source == "NeuSight" else result.gpu


def _errors(title: str, results: list[Result]) -> str:
    rows: list[list[str | float]] = []
    for (source, gpu), own in itertools.groupby(sorted(results, key=_group), _group):
        estimated, measured, theirs = np.array([(x.estimated, x.measured, x.theirs) for x in own]).T
        errors = 100 * abs(estimated / measured - 1)
        their_mean = 100 * abs(theirs / measured - 1).mean() if theirs.all() else ""
        rows.append(
            [source, gpu, len(errors), *np.quantile(errors, [0.5, 0.9]), errors.mean(), their_mean]
        )
    return table(
        [title, "GPU", "Rows", "Median %", "Ninth decile %", "Mean %", "Their mean %"], rows
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.step_time", description=__doc__)
    parser.add_argument("folder", type=Path, help="with the measurements, as CSV files")
    parser.add_argument("--keep", type=Path, help="a file for the runs, which is used if it exists")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.keep and options.keep.exists():
        results = pickle.loads(options.keep.read_bytes())
    else:
        results = [result for workload in WORKLOADS for result in workload(options.folder)]
    if options.keep:
        options.keep.write_bytes(pickle.dumps(results))
    print(_errors("As built", results))
    model = Model(results)
    print(_errors("Held out", model.held_out()))
    fitted = np.exp(model.fit(model.measured > 0))
    slowdowns = fitted[: 2 * CLASSES].reshape(2, -1).T
    print(
        table(
            ["Class", "Computing", "Accessing"],
            [[index, *row] for index, row in enumerate(slowdowns)],
        )
    )
    factors = 1 / fitted[2 * CLASSES : -1].reshape(-1, 3)
    rows = [[gpu, *row] for gpu, row in zip(model.gpus, factors, strict=True)]
    print(table(["Factor on the rates", "Half", "Float", "Memory"], rows))


if __name__ == "__main__":
    main()
