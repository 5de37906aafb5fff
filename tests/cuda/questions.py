"""The suites of questions that each side answers, in a process of its own.

An answer is a dictionary of aspects. Those that start with "_" explain and are not compared.
"""

import argparse
import gc
import importlib
import os
import re
import signal
import warnings
from functools import cache, partial
from pathlib import Path

import torch

from tests.conformance.outcome import observe
from tests.conformance.workers import Job, run_jobs, under_test
from tests.cuda import meter, refusals
from tests.cuda.sides import TABLE_SUITES, save

# After a crash, a new worker takes up the group that it happened in.
_GROUPS = 1024
_SECONDS_FOR_A_REFUSAL = 0.7
# For complex matrices, MAGMA's LDL factorization never ends on the zeros that it reads. At the
# limits, the others loop on the host over each matrix or row.
_LEFT_OUT = {
    "dtypes": "ldl_",
    "limits": r"^linalg\.(?!(vector_norm|vecdot|cross|diagonal|multi_dot)$)|svd|^lu|cholesky|qr|rf$"
    r"|solve|logdet|pinverse|lowrank|matrix_exp|unbind|split|to_sparse|RNN$|GRU$|LSTM$|addbmm",
}


def _result(facts):
    if "sizes" not in facts:
        return facts["type"]
    sizes = facts["sizes"]
    # Where a size is one, or there are no elements, a stride means nothing.
    strides = [s for s, n in zip(facts["strides"], sizes, strict=True) if n > 1 and all(sizes)]
    return f"{facts['dtype']}{sizes}:{strides}@{facts['device']}".replace(" ", "")


def _answer_call(call, make_meter, with_values):
    # Autograd's own threads would free the last tensors of a backward pass at any later moment.
    with meter.machine() as count_waits, torch.autograd.set_multithreading_enabled(False):
        around = make_meter(count_waits)
        outcome = observe(call, "cuda", with_values=with_values, around=around)
        calls = around.calls() if make_meter is meter.CallMeter else {}
        total = getattr(around, "total", around)
        answer = {"refusal": outcome.failed_in, "_calls": calls, "_assumed": meter.assumed()}
    if outcome.failed_in:
        return answer | {"_error": f"{outcome.error_type}: {outcome.error.strip()[:300]}"}
    results = [_result(f) for name, f in outcome.facts.items() if not name.startswith("input")]
    return answer | {"results": results, "waits": total.waits, "peak": total.peak}


def answer_call(call):
    """Some of PyTorch's formulas take another path under any mode, so it is asked both ways."""
    with_values = meter.SIDE == "gpu"
    return [_answer_call(call, kind, with_values) for kind in (meter.Meter, meter.CallMeter)]


def label_of(call):
    return re.sub(r" at 0x[0-9a-f]+", "", call.arguments())[:400]


def answer_refusal(call):
    """Only whether it is refused. A full device says nothing, and a long loop ends the process."""
    with meter.machine(), torch.autograd.set_multithreading_enabled(False):
        signal.setitimer(signal.ITIMER_PROF, _SECONDS_FOR_A_REFUSAL)
        outcome = observe(call, "cuda", with_values=False)
        signal.setitimer(signal.ITIMER_PROF, 0)
        answer = {"refusal": outcome.failed_in, "_assumed": meter.assumed()}
    if outcome.error_type == "OutOfMemoryError" and meter.SIDE != "fake":
        return []
    error = f"{outcome.error_type} in {outcome.failed_in}: {outcome.error.strip()[:300]}"
    return [answer | {"_error": error} if outcome.failed_in else answer]


def answer_refusal_of_races(call):
    torch.use_deterministic_algorithms(True)
    try:
        return answer_refusal(call)
    finally:
        torch.use_deterministic_algorithms(False)


def _of_entry(suite, cap, entry):
    from tests.conformance.suites import SUITES

    answer = answer_refusal if suite in ("two_gpus", "limits") else answer_call
    if suite == "devices":
        calls = refusals.one_elsewhere(SUITES["float32"](entry, min(cap or 2, 2)), "stays_on_cpu")
    elif suite == "two_gpus":
        cases = refusals.with_and_without_scalars(SUITES["float32"](entry, 12))
        calls = refusals.one_elsewhere(cases, "on_second_gpu")
    elif suite == "limits":
        calls = refusals.at_the_limits(SUITES["float32"](entry, 6))
    elif suite == "deterministic":
        answer = answer_refusal_of_races
        calls = ((case.label, case.call) for case in SUITES["float32"](entry, cap or 6))
    else:
        calls = ((case.label, case.call) for case in SUITES[suite](entry, cap or 6))
    for label, call in calls:
        yield f"{label}: {label_of(call)}", partial(answer, call)
    entry.forget_samples()


@cache
def entries_of(suite, pattern, cap):
    """Each entry's name, with a function that yields its labelled questions."""
    if suite in TABLE_SUITES:
        from tests.conformance.entries import entries

        left_out = "jiterator|" + _LEFT_OUT.get(suite, "jiterator")
        chosen = [entry for entry in entries(pattern) if not re.search(left_out, entry.name)]
        return [(entry.name, partial(_of_entry, suite, cap, entry)) for entry in chosen]
    questions = importlib.import_module(f"tests.cuda.suites.{suite}").questions()
    return [(name, each.items) for name, each in questions.items() if re.search(pattern, name)]


def _answer(key, ask):
    with under_test():
        answers = ask()
    if meter.SIDE == "gpu":
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            os.abort()  # after a device-side assertion, only a new process can use the GPU
    return key, answers


def _jobs(options, group):
    suite, number = group
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    chosen = entries_of(suite, options.entries, options.samples)[number::_GROUPS]
    # Cycles are collected between questions, and so at the same moments on each side.
    gc.disable()
    gc.collect()
    gc.freeze()
    for name, questions in chosen:
        for label, ask in questions():
            yield Job((suite, name, label), partial(_answer, (suite, name, label), ask))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("file", type=Path)
    parser.add_argument("suites", nargs="+")
    parser.add_argument("--entries", default="")
    parser.add_argument("--samples", type=int, default=0)
    parser.add_argument("--part", type=int, nargs=2, default=(0, 1))
    options = parser.parse_args()
    if "deterministic" in options.suites:
        torch.use_deterministic_algorithms(False)  # its first call imports Inductor
    if meter.SIDE != "gpu":  # a real driver does not survive a fork
        torch.cuda._is_in_bad_fork = lambda: False
        for suite in options.suites:
            entries_of(suite, options.entries, options.samples)
    part, parts = options.part
    groups = [(suite, number) for suite in options.suites for number in range(part, _GROUPS, parts)]
    start = "spawn" if meter.SIDE == "gpu" else "fork"
    answers = {}
    for key, found in run_jobs(groups, partial(_jobs, options), lambda key, _: (key, []), start):
        suite, name, label = key
        answers.setdefault(suite, {}).setdefault(name, {})[label] = found
    save(options.file, answers)
    os._exit(0)  # unloading PyTorch's sample tables takes seconds


if __name__ == "__main__":
    main()
