"""Runs the C++ benchmarks of the build tree that FAKE_TENSOR_BUILD_DIR names."""

import json
import os
import re
import subprocess
import tempfile
from collections import defaultdict
from operator import itemgetter
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks.report import Figure, at_least, at_most, table

LAYERS_405B = 126
TURNS_405B = 5


def operators() -> list[Figure]:
    nanoseconds: dict[str, dict[str, float]] = defaultdict(dict)
    for name, rates in _calls_per_second("^(fake|meta)/").items():
        side, operator = name.split("/")[:2]
        nanoseconds[operator][side] = 1e9 / max(rates)
    rows: list[list[str | float]] = [
        [name, t["fake"], t["meta"]] for name, t in nanoseconds.items()
    ]
    print(table(["Repeated from C++, ns a call", "fake_tensor", "meta"], rows), flush=True)

    ratios = {name: t["fake"] / t["meta"] for name, t in nanoseconds.items()}
    worst = max(ratios, key=ratios.__getitem__)
    work = "A repeated operator from C++"
    return [
        at_most(1, work, "time / meta time, geometric mean", geometric_mean(ratios.values())),
        at_most(1.2, work, f"time / meta time, worst ({worst})", ratios[worst]),
    ]


def threads() -> list[Figure]:
    # Not the best: on a shared host, one core is undisturbed far more often than two at once.
    one, two, meta_one, meta_two = map(median, _calls_per_second("^threads/").values())
    rows: list[list[str | float]] = [
        ["fake_tensor", one, two, two / one],
        ["meta", meta_one, meta_two, meta_two / meta_one],
    ]
    print(table(["Layers a second", "one thread", "two threads", "ratio"], rows), flush=True)
    return [at_least(1.8, "Two threads, a mode each", "throughput / that of one", two / one)]


def llama_405b() -> list[Figure]:
    turns = [
        [
            json.loads(subprocess.check_output([_program("llama_405b"), str(layers)]))
            for layers in (LAYERS_405B, 10 * LAYERS_405B)
        ]
        for _ in range(TURNS_405B)
    ]
    usual, deep = (min(runs, key=itemgetter("seconds")) for runs in zip(*turns, strict=True))
    columns = ["layers", "billions of parameters", "seconds", "MB of resident growth"]
    print(
        table(columns, [[run[column] for column in columns] for run in (usual, deep)]), flush=True
    )

    work = "Llama 405B in C++, one training step on 8 devices"
    seconds, growth = columns[2:]
    # Linear growth gives 10, and quadratic growth 100. The margin is for noise and CPU caches.
    return [
        at_most(100, work, growth, usual[growth]),
        at_most(12, work, "time at ten times the layers / time", deep[seconds] / usual[seconds]),
        at_most(12, work, "growth at ten times the layers / growth", deep[growth] / usual[growth]),
    ]


def real_tensors() -> list[Figure]:
    plain, plain_result = _instructions("real_tensors_plain")
    loaded, loaded_result = _instructions("real_tensors_loaded")
    if loaded_result != plain_result:
        raise AssertionError(f"real tensors gave {loaded_result}, and {plain_result} without us")
    work = "Real tensors outside the mode"
    return [at_most(1, work, "% more instructions than without", (loaded / plain - 1) * 100)]


def _program(name: str) -> Path:
    return Path(os.environ["FAKE_TENSOR_BUILD_DIR"], "benchmarks", name)


def _calls_per_second(pattern: str) -> dict[str, list[float]]:
    """The repetitions of each benchmark whose name matches, in the order of registration."""
    flags = [
        f"--benchmark_filter={pattern}",
        "--benchmark_format=json",
        "--benchmark_repetitions=30",
        "--benchmark_min_time=0.05",
        "--benchmark_enable_random_interleaving",
    ]
    rates: dict[str, list[float]] = defaultdict(list)
    runs = json.loads(subprocess.check_output([_program("operators"), *flags]))["benchmarks"]
    for run in sorted(runs, key=itemgetter("family_index", "per_family_instance_index")):
        if run["run_type"] == "iteration":
            rates[run["run_name"]].append(run["items_per_second"])
    return rates


def _instructions(name: str) -> tuple[int, str]:
    """The instructions in the program's function `measured`, and what the program printed."""
    with tempfile.NamedTemporaryFile("r") as profile:
        callgrind = ["valgrind", "--quiet", "--tool=callgrind", "--toggle-collect=measured"]
        output = subprocess.check_output(
            [*callgrind, f"--callgrind-out-file={profile.name}", _program(name)], text=True
        )
        (total,) = re.findall(r"^totals: (\d+)", Path(profile.name).read_text(), re.MULTILINE)
    return int(total), output.strip()
