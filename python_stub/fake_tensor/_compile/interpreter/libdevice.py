"""The functions of CUDA's libdevice, by their symbols."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .floats import as_tensor


def _from_torch(function: Callable[..., torch.Tensor]) -> Callable[..., np.ndarray]:
    return lambda *arrays: function(*map(as_tensor, arrays)).numpy()


def _on_bits(count: Callable[[int, int], int]) -> Callable[..., np.ndarray]:
    """`count` takes an unsigned number and its width."""
    return lambda x: np.vectorize(count)(x.view(f"u{x.itemsize}").astype(object), x.itemsize * 8)


def _round_half_away(x: np.ndarray) -> np.ndarray:
    whole = np.trunc(x)
    return np.where(abs(x - whole) == 0.5, whole + np.sign(x), np.rint(x))


def _ilogb(x: np.ndarray) -> np.ndarray:
    special = np.where(np.isinf(x), 2**31 - 1, -(2**31))
    return np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, special)


def _gamma(x: np.ndarray) -> np.ndarray:
    negative = (x < 0) & (np.floor(x) % 2 == 1)
    size = np.exp(_FUNCTIONS["lgamma"](x.astype(np.float64)))
    return np.where((x < 0) & (x == np.floor(x)), np.nan, np.where(negative, -size, size))


_IN_NUMPY = """abs cbrt ceil copysign cos cosh exp exp2 expm1 fabs floor fmod hypot isfinite isinf
    isnan ldexp log log10 log1p log2 nextafter rint signbit sin sinh sqrt tan tanh trunc"""
_IN_TORCH = "acos acosh asin asinh atan atan2 atanh erf erfc erfinv lgamma rsqrt"
_SPECIAL = {
    "cyl_bessel_i0": "i0",
    "cyl_bessel_i1": "i1",
    "erfcx": "erfcx",
    "normcdf": "ndtr",
    "normcdfinv": "ndtri",
} | {name: f"bessel_{name}" for name in ("j0", "j1", "y0", "y1")}

# Each key is one or more names, without the letters that stand for a precision.
_ROWS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _IN_NUMPY.split()},
    **{name: _from_torch(getattr(torch, name)) for name in _IN_TORCH.split()},
    **{name: _from_torch(getattr(torch.special, its)) for name, its in _SPECIAL.items()},
    "llabs": np.abs,
    "finite": np.isfinite,
    "pow powi": np.power,
    "scalbn": np.ldexp,
    "nearbyint llrint float2int float2ll double2int double2ll": np.rint,
    "round llround": _round_half_away,
    "ilogb": _ilogb,
    "tgamma": _gamma,
    "fadd dadd": np.add,
    "fsub dsub": np.subtract,
    "fmul dmul": np.multiply,
    "fdiv ddiv fdivide": np.divide,
    "frcp drcp": np.reciprocal,
    "fsqrt dsqrt": np.sqrt,
    "frsqrt": lambda x: 1 / np.sqrt(x),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "rhypot": lambda x, y: 1 / np.hypot(x, y),
    "fma": lambda x, y, z: x.astype(np.longdouble) * y + z,
    "fdim": lambda x, y: np.maximum(x - y, 0),
    "exp10": lambda x: 10.0**x,
    "sinpi": lambda x: np.sin(x.astype(np.float64) % 2 * math.pi),
    "cospi": lambda x: np.cos(x.astype(np.float64) % 2 * math.pi),
    "erfcinv": _from_torch(lambda x: -torch.special.ndtri(x.double() / 2) / math.sqrt(2)),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "int2float int2double ll2float ll2double double2float": lambda x: x,
    "float_as_int double_as_longlong": lambda x: x.view(f"i{x.itemsize}"),
    "int_as_float uint_as_float longlong_as_double": lambda x: x.view(f"f{x.itemsize}"),
    "popc popcll": _on_bits(lambda x, _: x.bit_count()),
    "clz clzll": _on_bits(lambda x, width: width - x.bit_length()),
    "ffs ffsll": _on_bits(lambda x, _: (x & -x).bit_length()),
}
_FUNCTIONS = {name: function for names, function in _ROWS.items() for name in names.split()}


def function_of(symbol: str) -> Callable[..., np.ndarray]:
    """`__nv_fast_expf` is `exp`. Of the rounding modes, only that to the nearest is there."""
    name = re.sub("^__nv_(fast_)?|_rn$", "", symbol)
    for candidate in (name, re.sub("[fd]$", "", name)):
        if candidate in _FUNCTIONS:
            return _FUNCTIONS[candidate]
    raise NotImplementedError(f"it calls the external function {symbol}")


_INSTRUCTIONS = {"fma": "fma", "rcp": "frcp", "ex2": "exp2", "lg2": "log2", "tanh": "tanh"}


def function_of_instruction(assembly: str, dtypes: list[str]) -> Callable[..., np.ndarray]:
    """Only one plain instruction on float32, such as those that Inductor writes for `atan`."""
    text = " ".join(assembly.split())
    operands = ", ?".join(rf"\${number}" for number in range(len(dtypes)))
    match = re.fullmatch(rf"(\w+)(\.rn|\.approx|\.ftz)*\.f32 {operands};", text)
    if not (match and match[1] in _INSTRUCTIONS and set(dtypes) == {"fp32"}):
        raise NotImplementedError(f"it has inline PTX, {text[:60]!r}")
    return _FUNCTIONS[_INSTRUCTIONS[match[1]]]
