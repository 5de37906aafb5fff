"""The suites: each turns an entry's samples into cases."""

import math
import warnings
from dataclasses import dataclass, replace

import torch

from tests.conformance.entries import Module, Sample
from tests.conformance.outcome import Call, Outcome, flatten
from tests.conformance.twins import Blueprint, blueprints, dtype_name, leaves, map_leaves, twins

# Arguments, by position, that a CUDA call takes on the CPU.
STAYS_ON_CPU = {"tensor_split": 1, "_foreach_addcmul": 3, "_foreach_addcdiv": 3}
OTHER_DTYPES = (torch.float16, torch.float64, torch.complex64, torch.int32, torch.uint8)


@dataclass
class Case:
    label: str
    call: Call
    device: str = "cpu"
    # Kernels often return early on trivial input, before they refuse a dtype that they lack.
    only_if_rejected: bool = False
    expected: Outcome | None = None  # stands in for the real CPU run


def _case(entry, label, sample, *, grad=True, **options):
    args, kwargs = blueprints((sample.args, sample.kwargs), grad=grad)
    position = STAYS_ON_CPU.get(entry.name, len(args))
    for blueprint in leaves(Blueprint, args[position : position + 1]):
        blueprint.stays_on_cpu = True
    return Case(label, Call(sample.function, args, kwargs), **options)


def _spread(samples, count):
    """Up to `count` samples with their numbers, evenly spaced."""
    if count is None or len(samples) <= count:
        return list(enumerate(samples))
    numbers = [(2 * i + 1) * len(samples) // (2 * count) for i in range(count)]
    return [(number, samples[number]) for number in numbers]


def _changed(sample, change, chosen=slice(None)):
    """The sample with `change` applied to the chosen ones of its tensors."""
    new = {
        id(t): change(t.detach()).requires_grad_(t.requires_grad) for t in sample.tensors()[chosen]
    }
    args, kwargs = map_leaves(
        torch.Tensor, lambda t: new.get(id(t), t), (sample.args, sample.kwargs)
    )
    return Sample(sample.function, args, kwargs)


def _in_order(tensor, order):
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype).copy_(tensor)


def _reversed(tensor):
    return _in_order(tensor, list(range(tensor.dim()))[::-1])


def _channels_last(tensor):
    if tensor.dim() not in (4, 5):
        return _reversed(tensor)
    return _in_order(tensor, [0, *range(2, tensor.dim()), 1])


def _with_gaps(tensor):
    return torch.stack([tensor, tensor], dim=-1)[..., 1]


def _supported(entry, dtype):
    return entry.samples(dtype) if entry.supports(dtype) else []


def float32(entry, cap):
    """every float32 sample"""
    for number, sample in _spread(_supported(entry, torch.float32), cap):
        yield _case(entry, f"{number}", sample)


def bfloat16(entry, cap):
    """bfloat16, channels-last or permuted"""
    samples = _supported(entry, torch.bfloat16)
    if isinstance(entry, Module):  # the table lists only float32 and float64 for most modules
        samples = entry.samples(torch.bfloat16)
    for number, sample in _spread(samples, cap or 12):
        yield _case(entry, f"{number}", _changed(sample, _channels_last))


def layouts(entry, cap):
    """float32 with gaps, permuted, or in layouts that differ between inputs"""
    changes = [
        ("channels-last", _channels_last, slice(None)),
        ("gaps", _with_gaps, slice(None)),
        ("first permuted", _channels_last, slice(1)),
        ("reversed", _reversed, slice(None)),
        ("others permuted", _channels_last, slice(1, None)),
    ]
    samples = [s for s in _supported(entry, torch.float32) if any(t.dim() for t in s.tensors())]
    for turn, (number, sample) in enumerate(_spread(samples, cap or 10)):
        for name, change, chosen in changes if len(samples) < 5 else [changes[turn % 5]]:
            if sample.tensors()[chosen]:
                yield _case(entry, f"{number} {name}", _changed(sample, change, chosen))


def _in_dtypes(entry, dtypes, count):
    for dtype in dtypes if not isinstance(entry, Module) else ():
        for number, sample in _spread(entry.samples(dtype, limit=4 * count), count):
            label = f"{dtype_name(dtype)} {number}"
            yield _case(entry, label, sample, only_if_rejected=not entry.supports(dtype))


def integers(entry, cap):
    """int64 and bool, also where the operator lacks them"""
    return _in_dtypes(entry, (torch.int64, torch.bool), cap or 6)


def dtypes(entry, cap):
    """float16, float64, complex64, int32, uint8, and inputs of mixed precision"""
    yield from _in_dtypes(entry, OTHER_DTYPES, min(cap or 2, 2))
    samples = [s for s in _supported(entry, torch.float32) if len(s.tensors()) > 1]
    mixes = [(torch.bfloat16, slice(1)), (torch.float64, slice(-1, None))]
    for number, sample in _spread(samples, min(cap or 2, 2)):
        for dtype, chosen in mixes:
            if sample.tensors()[chosen][0].is_floating_point():
                mixed = _changed(sample, lambda t, dtype=dtype: t.to(dtype), chosen)
                yield _case(entry, f"{number} with one {dtype_name(dtype)}", mixed)


def degenerate(entry, cap):
    """an empty first dimension, and zero-dim inputs"""
    samples = _supported(entry, torch.float32) if not isinstance(entry, Module) else []
    samples = [s for s in samples if any(t.dim() and t.numel() for t in s.tensors()[:1])]
    for number, sample in _spread(samples, min(cap or 2, 2)):
        batch = sample.tensors()[0].shape[:1]
        empty = _changed(sample, lambda t, batch=batch: t[:0] if t.shape[:1] == batch else t)
        yield _case(entry, f"{number} empty", empty)
        scalar = _changed(sample, lambda t: t.flatten()[0].clone(), slice(1))
        yield _case(entry, f"{number} zero-dim", scalar)


def _real_result(sample):
    args, kwargs = twins(blueprints((sample.args, sample.kwargs), grad=False), with_values=True)
    return sample.function(*args, **kwargs)


def out(entry, cap):
    """out= tensors that are empty, permuted, or of another dtype"""
    makers = {
        "empty": lambda t: t.new_empty(0),
        "permuted": lambda t: _reversed(torch.zeros_like(t)),
        "float64": lambda t: t.new_empty(0, dtype=torch.float64),
        "int32": lambda t: t.new_empty(0, dtype=torch.int32),
    }
    if entry.name in ("linalg.lu", "lu_unpack"):
        del makers["permuted"]  # the real kernel writes past the end of a permuted batch
    samples = _supported(entry, torch.float32) if entry.supports_out else []
    for turn, (number, sample) in enumerate(_spread(samples, min(cap or 3, 3))):
        result = _real_result(sample)
        if not all(isinstance(t, torch.Tensor) for t in flatten(result)):
            continue
        result = result if isinstance(result, torch.Tensor) else tuple(result)
        for name, make in list(makers.items())[: 2 if turn else None]:
            kwargs = sample.kwargs | {"out": map_leaves(torch.Tensor, make, result)}
            kwargs.pop("requires_grad", None)
            yield _case(entry, f"{number} {name}", replace(sample, kwargs=kwargs), grad=False)


def in_place(entry, cap):
    """in-place variants, in float32 and int64"""
    for dtype, count in ((torch.float32, 6), (torch.int64, 2)):
        if entry.in_place and entry.supports(dtype):
            for number, sample in _spread(entry.samples(dtype, limit=24), min(cap or count, count)):
                sample = replace(_changed(sample, _reversed, slice(1)), function=entry.in_place)
                yield _case(entry, f"{dtype_name(dtype)} {number}", sample, grad=False)


def errors(entry, cap):
    """the tables' error inputs"""
    for number, sample in _spread(entry.error_samples(), cap):
        yield _case(entry, f"{number}", sample, only_if_rejected=True)


def cuda(entry, cap):
    """float32 on fake cuda, against the CPU's sizes and dtypes"""
    samples = _supported(entry, torch.float32) if entry.supports(torch.float32, "cuda") else []
    for number, sample in _spread(samples, cap or 12):
        yield _case(entry, f"{number}", sample, device="cuda")


def cuda_dtypes(entry, cap):
    """dtypes that OpInfo lists for only one of CPU and CUDA, on fake cuda"""
    # Without a GPU to ask, the tables leave bfloat16 out of their lists for CUDA.
    listed = (torch.float16, torch.complex64, torch.int64, torch.bool)
    for dtype in listed if entry.info.supported_dtypes("cuda") else ():
        samples = entry.samples(dtype, limit=8)
        if samples and entry.supports(dtype) != entry.supports(dtype, "cuda"):
            sample = max(samples, key=lambda s: math.prod(t.numel() for t in s.tensors()))
            expected = Outcome(failed_in=None if entry.supports(dtype, "cuda") else "forward")
            label = dtype_name(dtype)
            yield _case(entry, label, sample, grad=False, device="cuda", expected=expected)


SUITES = {
    suite.__name__: suite
    for suite in (
        float32,
        bfloat16,
        layouts,
        integers,
        dtypes,
        degenerate,
        out,
        in_place,
        errors,
        cuda,
        cuda_dtypes,
    )
}


def cases_of(entry, suites, cap):
    """Each case of an entry, with its suite. Call it in a worker: it changes global settings."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for suite in suites:
        for case in SUITES[suite](entry, cap):
            yield suite, case
    entry.forget_samples()
