"""Triton's interpreter, with an axis for the programs and with arithmetic on narrow floats."""

import functools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from ..._patching.functions import Function
from . import libdevice
from .floats import converted, is_narrow, widened
from .signals import Diverged, Fault


def _in_float32(method: Function) -> Function:
    """Computes on narrow floats as a GPU does: in float32, and the result is rounded once."""

    @functools.wraps(method)
    def compute(self: Any, first: TensorHandle, *rest: Any) -> TensorHandle:
        if not is_narrow(first.dtype):
            return method(self, first, *rest)
        wide = (widened(x) if isinstance(x, TensorHandle) else x for x in (first, *rest))
        result = method(self, *wide)
        return result if result.data.dtype == bool else converted(result.data, first.dtype)

    return compute


def _like(value: TensorHandle, data: np.ndarray) -> TensorHandle:
    return TensorHandle(data, value.dtype)


def _refuse(cause: str) -> Function:
    def refuse(*_args: Any, **_kwargs: Any) -> None:
        raise NotImplementedError(cause)

    return refuse


class Operations(InterpreterBuilder):
    """The operations that touch no memory."""

    def __init__(self, grid: Sequence[int]) -> None:
        super().__init__()
        self.set_grid_dim(*grid)
        self.programs = np.zeros(1, np.int64)
        """The numbers of those in the batch. Axis 0 of the grid counts fastest."""

    def run_alone(self) -> None:
        if len(self.programs) > 1:
            raise Diverged(self.programs)

    def create_get_program_id(self, axis: int) -> TensorHandle:
        ids = np.unravel_index(self.programs, self.grid_dim, order="F")[axis]
        return TensorHandle(ids.astype(np.int32), tl.int32)

    binary_op = _in_float32(InterpreterBuilder.binary_op)
    unary_op = _in_float32(InterpreterBuilder.unary_op)
    create_fma = _in_float32(InterpreterBuilder.create_fma)
    create_clampf = _in_float32(InterpreterBuilder.create_clampf)

    def cast_impl(self, source: TensorHandle, dtype: Any) -> TensorHandle:
        return converted(widened(source).data, dtype.scalar)

    def create_fp_to_fp(self, source: TensorHandle, dtype: Any, rounding: Any) -> TensorHandle:
        return converted(widened(source).data, dtype.scalar, rounding == ir.ROUNDING_MODE.RTZ)

    def create_fp_to_ui(self, source: TensorHandle, dtype: Any) -> TensorHandle:
        return self.cast_impl(source, tl.dtype(f"u{dtype.scalar.name}"))

    def create_erf(self, value: TensorHandle) -> TensorHandle:
        return self.unary_op(value, libdevice.function_of("erf"))

    def create_extern_elementwise(
        self, _library: str, _path: str, symbol: str, args: Any, dtype: Any, _is_pure: bool
    ) -> TensorHandle:
        arrays = np.broadcast_arrays(*(widened(each).data for each in args))
        return converted(libdevice.function_of(symbol)(*arrays), dtype.scalar)

    def create_inline_asm(
        self, assembly: str, _constraints: str, args: Any, types: Any, *_: Any
    ) -> Any:
        dtypes = [each.dtype for each in args] + [each.scalar for each in types]
        function = libdevice.function_of_instruction(assembly, [each.name for each in dtypes])
        result = converted(function(*(each.data for each in args)), tl.float32)
        return SimpleNamespace(get_result=lambda _: result)

    def create_dot(self, a: Any, b: Any, total: Any, *_precision: Any) -> TensorHandle:
        a, b = widened(a).data, widened(b).data
        if total.dtype.is_int():  # NumPy multiplies floats much faster, and these are exact
            product = (a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64)
        else:
            product = a @ b
        return converted(product + widened(total).data, total.dtype)

    def create_make_range(self, _type: Any, start: int, stop: int) -> TensorHandle:
        return TensorHandle(np.arange(start, stop, dtype=np.int32)[None], tl.int32)

    def create_broadcast(self, value: TensorHandle, shape: Sequence[int]) -> TensorHandle:
        return _like(value, np.broadcast_to(value.data, (len(value.data), *shape)))

    def create_splat(self, block: Any, value: TensorHandle) -> TensorHandle:
        ones = self.create_reshape(value, [1] * len(block.shape))
        return self.create_broadcast(ones, block.shape)

    def create_unsplat(self, value: TensorHandle) -> TensorHandle:
        return self.create_reshape(value, [])

    def create_reshape(self, value: TensorHandle, shape: Sequence[int], *_: bool) -> TensorHandle:
        return _like(value, value.data.reshape(len(value.data), *shape))

    def create_expand_dims(self, value: TensorHandle, axis: int) -> TensorHandle:
        return super().create_expand_dims(value, axis + 1)

    def create_trans(self, value: TensorHandle, order: Sequence[int]) -> TensorHandle:
        return super().create_trans(value, [0, *(axis + 1 for axis in order)])

    def create_join(self, a: TensorHandle, b: TensorHandle) -> TensorHandle:
        return _like(a, np.stack(np.broadcast_arrays(a.data, b.data), axis=-1))

    def create_cat(self, a: TensorHandle, b: TensorHandle) -> TensorHandle:
        return _like(a, np.concatenate(np.broadcast_arrays(a.data, b.data), axis=1))

    def create_gather(self, source: TensorHandle, indices: TensorHandle, axis: int) -> TensorHandle:
        # An index that is out of range gives any value on a GPU, and kernels mask the result.
        within = indices.data % source.data.shape[axis + 1]
        return _like(source, np.take_along_axis(source.data, within, axis + 1))

    def create_histogram(self, value: TensorHandle, bins: int, mask: Any) -> TensorHandle:
        rows = value.data if mask is None else np.where(mask.data, value.data, bins)
        counts = [np.bincount(row[(row >= 0) & (row < bins)], minlength=bins) for row in rows]
        return converted(np.stack(counts), tl.int32)

    def create_print(self, prefix: str, in_hex: bool, values: Any, _signed: Any) -> None:
        self.run_alone()
        ids = tuple(self.create_get_program_id(axis).data.item() for axis in range(3))
        shown = (x.data.view(f"u{x.data.itemsize}") if in_hex else widened(x).data for x in values)
        with np.printoptions(formatter={"int": hex} if in_hex else None):
            print(f"pid {ids}{prefix}", *(data[0] for data in shown))

    def create_assert(self, condition: TensorHandle, message: str) -> None:
        if not condition.data.all():
            raise Fault(f"device-side assert triggered: {message}")

    def create_assume(self, *_condition: Any) -> None:
        pass

    create_grid_dependency_wait = create_grid_dependency_launch_dependents = create_assume
    create_dot_scaled = _refuse("it calls tl.dot_scaled")
    new_block = _refuse("it calls tl.map_elementwise")
