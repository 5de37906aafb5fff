"""Compares values on fake cuda, under `compute_values`, with the real CPU's in double precision.

    python -m tests.conformance.computed [REGEX] [--samples N]

It runs PyTorch's OpInfo and ModuleInfo samples forward and backward, and fails on a wrong value
and on an error that does not say that values are unknown.
"""

import argparse
import collections
import re
import sys
import warnings
from functools import partial

import torch

from fake_tensor import FakeTensorMode, UnknownValueError
from tests.conformance.entries import Module, entries
from tests.conformance.outcome import flatten
from tests.conformance.suites import STAYS_ON_CPU
from tests.conformance.twins import dtype_name, map_leaves
from tests.conformance.workers import Job, run_jobs, under_test

# Relative to the largest expected element. Each dtype has the one that its samples are made in.
DTYPES = {
    torch.float32: (torch.float32, 1e-3),
    torch.float16: (torch.float32, 1e-2),
    torch.bfloat16: (torch.float32, 5e-2),
    torch.complex32: (torch.complex64, 1e-2),
}
# Their results are uninitialized, or depend on storage that a copy of the sample lacks.
NOT_COMPARABLE = re.compile(r"empty|resize_|as_strided")
# In evaluation, the CPU gives empty statistics.
FIRST_RESULT_ONLY = ("native_batch_norm", "_native_batch_norm_legit")
FAULTS = ("differs", "error", "crash")


def _run(entry, sample, dtype, device, *, in_double=False):
    """The results, and the gradients of a fixed weighted sum of them."""
    made_in, inputs = DTYPES[dtype][0], []
    wide = torch.promote_types(made_in, torch.float64) if in_double else dtype

    def convert(tensor, device=device):
        copy = tensor.detach().to(dtype).to(wide) if tensor.dtype == made_in else tensor.detach()
        inputs.append(copy.to(device, copy=True).requires_grad_(tensor.requires_grad))
        return inputs[-1]

    args = [
        map_leaves(torch.Tensor, partial(convert, device="cpu") if stays else convert, argument)
        for position, argument in enumerate(sample.args)
        for stays in [STAYS_ON_CPU.get(entry.name) == position]
    ]
    kwargs = map_leaves(torch.Tensor, convert, sample.kwargs)
    if "device" in kwargs:
        kwargs["device"] = device
    results = [torch.as_tensor(r) for r in flatten(sample.function(*args, **kwargs)) if _is_data(r)]
    results = results[: 1 if entry.name in FIRST_RESULT_ONLY else None]
    values = [result.detach().to_dense().cpu() for result in results]
    outputs = [r for r in results if r.requires_grad and r.layout == torch.strided]
    inputs = [tensor for tensor in inputs if tensor.requires_grad]
    if outputs and inputs and dtype != torch.complex32:
        weights = [((torch.arange(r.numel()) % 7 - 2) / 4).view(r.shape).to(r) for r in outputs]
        gradients = torch.autograd.grad(outputs, inputs, weights, materialize_grads=True)
        values += [gradient.to_dense().cpu() for gradient in gradients]
    return values


def _is_data(result):
    return isinstance(result, torch.Tensor | int | float | complex)


def _agree(results, expected, tolerance):
    def close(result, wanted):
        # Rounding makes infinite what the dtype cannot hold.
        pair = (
            result,
            wanted.to(result.dtype)
            if result.is_floating_point() or result.is_complex()
            else wanted,
        )
        result, wanted = (torch.view_as_real(t.to(torch.complex128).resolve_conj()) for t in pair)
        largest = wanted.abs().nan_to_num(0, 0, 0).max().item() if wanted.numel() else 0
        return result.shape == wanted.shape and torch.allclose(
            result, wanted, rtol=0, atol=tolerance * max(largest, 0.1), equal_nan=True
        )

    return len(results) == len(expected) and all(map(close, results, expected))


def _on_real_cpu(entry, sample, dtype, *, in_double):
    """None if the CPU refuses the sample, or draws random numbers for it."""
    state = torch.get_rng_state()
    try:
        values = _run(entry, sample, dtype, "cpu", in_double=in_double)
    except Exception:
        return None
    return values if torch.equal(state, torch.get_rng_state()) else None


def _judge(entry, sample, dtype):
    try:
        with under_test(), FakeTensorMode(compute_values=True):
            results = _run(entry, sample, dtype, "cuda")
    except UnknownValueError as error:
        return "unknown", str(error)
    except Exception as error:
        # Without values only CUDA's rules speak, so what they raise is CUDA's own refusal.
        try:
            with FakeTensorMode(unknown_values="assume"):
                _run(entry, sample, dtype, "cuda")
        except Exception as refusal:
            if str(refusal) == str(error):
                return "refused as on CUDA", str(error)
        return "error", str(error)
    expected, tolerance = _on_real_cpu(entry, sample, dtype, in_double=True), DTYPES[dtype][1]
    if expected is None:
        return "runs with nothing to compare", ""
    if _agree(results, expected, tolerance):
        return "agrees", ""
    rounded = _on_real_cpu(entry, sample, dtype, in_double=False)
    if rounded is not None and _agree(results, rounded, tolerance):
        return "agrees only in its own dtype", ""
    return "differs", ""


def _jobs(entry, count):
    warnings.simplefilter("ignore")
    for dtype, (made_in, _) in DTYPES.items():
        # Without a GPU to ask, the tables leave out bfloat16, and for modules float16 too.
        if dtype == torch.complex32 and (
            isinstance(entry, Module) or not entry.supports(dtype, "cuda")
        ):
            continue
        samples = entry.samples(made_in, limit=24) if entry.supports(made_in) else []
        for number in sorted({(2 * i + 1) * len(samples) // (2 * count) for i in range(count)}):
            if samples:
                name = f"{entry.name} {dtype_name(dtype)} {number}"
                yield Job(name, partial(_named, name, entry, samples[number], dtype))
    entry.forget_samples()


def _named(name, *case):
    return name, *_judge(*case)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="only entries that this regex finds")
    parser.add_argument("--samples", type=int, default=2, help="for each entry and dtype")
    parser.add_argument(
        "--verbose", action="store_true", help="list every case that does not agree"
    )
    options = parser.parse_args()
    chosen = [entry for entry in entries(options.pattern) if not NOT_COMPARABLE.search(entry.name)]
    counts = collections.Counter()
    jobs_of = partial(_jobs, count=options.samples)
    for name, verdict, detail in run_jobs(chosen, jobs_of, lambda name, how: (name, "crash", how)):
        counts[verdict] += 1
        if verdict in (*FAULTS, "unknown") or (options.verbose and verdict != "agrees"):
            print(f"{verdict}: {name} {detail.partition(chr(10))[0][:170]}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    return any(counts[verdict] for verdict in FAULTS)


if __name__ == "__main__":
    sys.exit(main())
