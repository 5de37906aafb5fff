"""Triton's rules of types, with reductions and scans that work on whole arrays."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime.interpreter import TensorHandle, _get_np_dtype

from ..._patching.functions import Function
from .floats import is_narrow
from .releases import TensorClass
from .signals import Diverged, TooWide

BATCH_ELEMENTS = 1 << 17
"""In one block of all programs together. Much larger arrays would not stay in the CPU's cache."""

_UFUNCS = {
    tl.standard._sum_combine.fn: np.add,
    tl.standard._elementwise_max.fn: np.fmax,
    tl.standard._elementwise_min.fn: np.fmin,
}


class _Combiner:
    """The function that a kernel gave to `tl.reduce` or `tl.associative_scan`."""

    def __init__(self, inputs: Sequence[Any], build_region: Function) -> None:
        given = inspect.getclosurevars(build_region).nonlocals
        self._function, self._evaluator = given["combine_fn"], given["_generator"]
        self._dtypes = [each.dtype for each in inputs]
        is_plain = not (is_narrow(inputs[0].dtype) or inputs[0].dtype.is_bool())
        self.ufunc: Any = _UFUNCS.get(self._function.fn) if is_plain else None

    def __call__(self, left: list[np.ndarray], right: list[np.ndarray]) -> list[np.ndarray]:
        results = self._of_scalars([each.ravel() for each in left + right])
        return [each.reshape(left[0].shape) for each in results]

    def _of_scalars(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        """The function takes scalars, so each pair of elements stands in for a program."""
        pairs = zip(arrays, self._dtypes * 2, strict=True)
        args = [tl.tensor(TensorHandle(data, dtype), dtype) for data, dtype in pairs]
        results = [np.empty_like(each) for each in arrays[: len(self._dtypes)]]
        try:
            given = self._evaluator.call_JitFunction(self._function, args, {})
            given = [given] if isinstance(given, tl.tensor) else given
            parts: Any = [(slice(None), [each.handle.data for each in given])]
        except Diverged as split:
            parts = [(at, self._of_scalars([x[at] for x in arrays])) for at in split.groups]
        for lanes, values in parts:
            for result, value in zip(results, values, strict=True):
                result[lanes] = value
        return results


def _with_axis_last(inputs: Sequence[Any], axis: int) -> list[np.ndarray]:
    arrays = np.broadcast_arrays(*(each.handle.data for each in inputs))
    return [np.moveaxis(each, axis + 1, -1) for each in arrays]


class Semantic(TritonSemantic):
    def __init__(self, builder: Any) -> None:
        super().__init__(builder)
        if not hasattr(TritonSemantic, "make_tensor"):
            self.tensor = TensorClass(self.make_tensor)

    def make_tensor(self, handle: Any, type: Any) -> Any:
        """The builder's integer types have no sign, so each result takes its tensor's here."""
        if handle is not None:
            programs = len(self.builder.programs)
            if programs > 1 and type.is_block() and programs * type.numel > BATCH_ELEMENTS:
                raise TooWide(type.numel)
            if handle.dtype is not type.scalar:
                handle = TensorHandle(handle.data.view(_get_np_dtype(type.scalar)), type.scalar)
        return tl.tensor(handle, type)

    def multiple_of(self, value: Any, _hint: Any) -> Any:
        return value

    max_contiguous = max_constancy = multiple_of

    def _wrap(self, arrays: Sequence[np.ndarray], inputs: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(
            self.wrap_tensor(TensorHandle(data, like.dtype), like.dtype, list(data.shape[1:]))
            for data, like in zip(arrays, inputs, strict=True)
        )

    def reduction(self, inputs: Sequence[Any], axis: int | None, build_region: Function) -> Any:
        if axis is None:
            inputs, axis = [self.reshape(x, [x.numel.value], True) for x in inputs], 0
        combine, arrays = _Combiner(inputs, build_region), _with_axis_last(inputs, axis)
        if combine.ufunc:
            return self._wrap([combine.ufunc.reduce(arrays[0], -1, arrays[0].dtype)], inputs)
        while arrays[0].shape[-1] > 1:  # the sizes of a block are powers of two
            arrays = combine([x[..., 0::2] for x in arrays], [x[..., 1::2] for x in arrays])
        return self._wrap([each[..., 0] for each in arrays], inputs)

    def associative_scan(
        self, inputs: Sequence[Any], axis: int, build_region: Function, reverse: bool
    ) -> Any:
        order = slice(None, None, -1 if reverse else 1)
        combine = _Combiner(inputs, build_region)
        arrays = [each[..., order].copy() for each in _with_axis_last(inputs, axis)]
        for step in (1 << power for power in range(arrays[0].shape[-1].bit_length() - 1)):
            later = combine([x[..., :-step] for x in arrays], [x[..., step:] for x in arrays])
            for array, values in zip(arrays, later, strict=True):
                array[..., step:] = values
        return self._wrap([np.moveaxis(x[..., order], -1, axis + 1) for x in arrays], inputs)
