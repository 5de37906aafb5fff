"""Descriptions of tensors, and a check of arguments against them.

The check is plain Python, so that `torch.compile` and `torch.export` can trace it.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch


@dataclasses.dataclass(frozen=True)
class Dim:
    """A dimension whose size may vary between inclusive bounds. Those of one name must agree."""

    name: str
    min: int = 1
    max: int | None = None


@dataclasses.dataclass(frozen=True)
class TensorSpec:
    """A tensor without its data."""

    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    dynamic: Mapping[int, Dim] = dataclasses.field(default_factory=dict, hash=False)
    """The dimensions that `check_inputs` lets differ from `shape`."""

    def __post_init__(self) -> None:
        rank = len(self.shape)
        dynamic = {}
        for dim, bounds in self.dynamic.items():
            if not -rank <= dim < rank:
                raise IndexError(f"TensorSpec: shape {list(self.shape)} has no dimension {dim}")
            if not isinstance(bounds, Dim):
                raise TypeError(f"TensorSpec: expected a fake_tensor.Dim, but got {bounds!r}")
            dynamic[dim % rank] = bounds
        object.__setattr__(self, "shape", torch.Size(self.shape))
        object.__setattr__(self, "strides", tuple(self.strides))
        object.__setattr__(self, "device", torch.device(self.device))
        object.__setattr__(self, "dynamic", dynamic)

    @staticmethod
    def of(tensor: torch.Tensor, dynamic: Mapping[int, Dim] | None = None) -> "TensorSpec":
        """Describes a real, meta or fake tensor."""
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"TensorSpec: expected a tensor, but got {type(tensor).__name__}")
        if tensor.layout != torch.strided or tensor.is_nested:
            raise ValueError("TensorSpec: expected a dense tensor, but got a sparse or nested one")
        return TensorSpec(tensor.shape, tensor.stride(), tensor.dtype, tensor.device, dynamic or {})

    def empty(self) -> torch.Tensor:
        """An uninitialized tensor of this description: fake inside a mode, and real outside."""
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)


def check_inputs(specs: Any, args: Any) -> None:
    """Raises `ValueError` unless each argument has its spec's shape, dtype and device.

    `specs` is a `TensorSpec`, or tuples, lists and dicts of them, nested as `args` is. A `None`
    in it accepts any argument. A spec on the meta device accepts any device, and strides are not
    compared.

    Under a tracer, a symbolic size stays symbolic: its example is checked now, and the traced
    program checks it again each time it runs.
    """
    if isinstance(specs, TensorSpec) and isinstance(args, (tuple, list)):
        specs = (specs,)
    elif isinstance(specs, (tuple, list)) and isinstance(args, torch.Tensor):
        args = (args,)
    elif not isinstance(specs, (TensorSpec, tuple, list, Mapping)):
        raise TypeError(f"check_inputs: expected TensorSpecs, but got {type(specs).__name__}")
    _check(specs, args, "args", {})


# For each name, the first size that had it and where that was.
_Named = dict[str, tuple[Any, str]]


def _mismatch(place: str, actual: object, expected: object) -> ValueError:
    return ValueError(f"check_inputs: {place} is {actual}, but expected {expected}")


def _check(spec: Any, arg: Any, place: str, named: _Named) -> None:
    if isinstance(spec, TensorSpec):
        _check_tensor(spec, arg, place, named)
    elif isinstance(spec, (tuple, list)):
        if not isinstance(arg, (tuple, list)):
            raise _mismatch(place, f"a {type(arg).__name__}", "a tuple or a list")
        if len(arg) != len(spec):
            raise _mismatch(f"the length of {place}", len(arg), len(spec))
        for index, item in enumerate(spec):
            _check(item, arg[index], f"{place}[{index}]", named)
    elif isinstance(spec, Mapping):
        if not isinstance(arg, Mapping):
            raise _mismatch(place, f"a {type(arg).__name__}", "a dict")
        if set(arg) != set(spec):
            raise _mismatch(f"the list of keys of {place}", list(arg), list(spec))
        for key, item in spec.items():
            _check(item, arg[key], f"{place}[{key!r}]", named)
    elif isinstance(spec, torch.Tensor):
        raise TypeError(f"check_inputs: the spec of {place} is a tensor. Pass TensorSpec.of(it).")


def _accepts(expected: torch.device, actual: torch.device) -> bool:
    if expected.type != actual.type:
        return expected.type == "meta"
    return expected.index is None or actual.index is None or expected.index == actual.index


def _check_tensor(spec: TensorSpec, arg: Any, place: str, named: _Named) -> None:
    if not isinstance(arg, torch.Tensor):
        raise _mismatch(place, f"a {type(arg).__name__}", "a tensor")
    if arg.dim() != len(spec.shape):
        raise _mismatch(f"the number of dimensions of {place}", arg.dim(), len(spec.shape))
    if arg.dtype != spec.dtype:
        raise _mismatch(f"the dtype of {place}", arg.dtype, spec.dtype)
    if not _accepts(spec.device, arg.device):
        raise _mismatch(f"the device of {place}", arg.device, spec.device)
    for dim, size in enumerate(arg.shape):
        where = f"dimension {dim} of {place}"
        bounds = spec.dynamic.get(dim)
        if bounds is None:
            _check_size(size, spec.shape[dim], spec.shape[dim], where, f"{spec.shape[dim]}")
        elif bounds.name in named:
            first, first_place = named[bounds.name]
            expected = f"{bounds.name} = {_example(first)}, as in {first_place}"
            _check_size(size, first, first, where, expected, f"the same size as {first_place}")
            _check_bounds(size, bounds, where)
        else:
            named[bounds.name] = (size, where)
            _check_bounds(size, bounds, where)


def _check_bounds(size: Any, bounds: Dim, where: str) -> None:
    upper = "inf)" if bounds.max is None else f"{bounds.max}]"
    _check_size(size, bounds.min, bounds.max, where, f"{bounds.name} in [{bounds.min}, {upper}")


def _is_traced(size: Any) -> bool:
    # Under torch.compile a symbolic size claims to be an int.
    return isinstance(size, torch.SymInt) or torch.compiler.is_dynamo_compiling()


def _example(size: Any) -> Any:
    """The value that a size has in this call, read without fixing it."""
    if not _is_traced(size):
        return size
    # Imported late, since it brings SymPy along.
    from torch.fx.experimental import symbolic_shapes

    if hasattr(symbolic_shapes, "optimization_hint"):
        return symbolic_shapes.optimization_hint(size)
    # Before torch 2.12, Dynamo has no way to read it.
    return "?" if torch.compiler.is_dynamo_compiling() else size.node.hint


def _has_example(size: Any) -> bool:
    """A size that depends on data has none."""
    if torch.compiler.is_dynamo_compiling():
        return not isinstance(_example(size), str)
    return not isinstance(size, torch.SymInt) or size.node.has_hint()


def _check_size(
    size: Any, low: Any, high: Any, where: str, expected: str, expected_later: str = ""
) -> None:
    if _has_example(size) and _has_example(low):
        example = _example(size)
        if example < _example(low) or (high is not None and example > _example(high)):
            raise _mismatch(where, example, expected)
    if not _is_traced(size) and not _is_traced(low):
        return
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    message = f"check_inputs: {where} must be {expected_later or expected}"
    for margin in [size - low] if high is None else [size - low, high - size]:
        # A comparison of sizes, or torch._check, would tell the tracer that the size is fixed.
        if not statically_known_true(margin >= 0):
            torch._assert_async(torch.full((), margin, device="cpu") >= 0, message)
