"""Loads, stores, atomics and tensor descriptors, all through the launch's checked memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime.interpreter import TensorDescHandle, TensorHandle, _get_np_dtype

from ..._patching.functions import Function
from .floats import converted
from .memory import Memory
from .operations import Operations
from .signals import Fault

_ALL = TensorHandle(np.ones(1, bool), tl.int1)


def _active(mask: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
    return [x.ravel() for x in arrays] if mask.all() else [x[mask] for x in arrays]


class Builder(Operations):
    def __init__(self, grid: Sequence[int], memory: Memory) -> None:
        super().__init__(grid)
        self.memory = memory
        self.has_used_atomics = False

    def wait_for_others(self) -> None:
        """For programs that spin. Earlier ones have finished, and later ones have not begun."""
        self.run_alone()
        raise NotImplementedError("a program waits for one that runs after it, or never ends")

    def create_int_to_ptr(self, value: TensorHandle, dtype: Any) -> TensorHandle:
        self.memory.reach_all()
        return self.cast_impl(value, dtype)

    def create_masked_load(self, pointers: Any, mask: Any, other: Any, *_: Any) -> TensorHandle:
        element = pointers.dtype.element_ty
        dtype = _get_np_dtype(element)
        if mask.data.all():
            values = self.memory.read(pointers.data.ravel(), dtype)
            return TensorHandle(values.reshape(pointers.data.shape), element)
        fill = np.zeros(1, dtype) if other is None else other.data
        addresses, active, fill = np.broadcast_arrays(pointers.data, mask.data, fill)
        values = fill.copy()
        values[active] = self.memory.read(addresses[active], dtype)
        return TensorHandle(values, element)

    def create_masked_store(self, pointers: Any, value: Any, mask: Any, *_: Any) -> None:
        self.memory.write(*_active(*np.broadcast_arrays(mask.data, pointers.data, value.data)))

    def _atomically(self, update: Function, pointers: Any, mask: Any, *values: Any) -> TensorHandle:
        """`update` applies the handles of the active lanes in turn, and gives the old values."""
        self.has_used_atomics = True
        shape = len(self.programs), *pointers.data.shape[1:]
        active, *arrays = (np.broadcast_to(x.data, shape) for x in (mask, pointers, *values))
        addresses, *operands = (x[active] for x in arrays)
        old = np.zeros(shape, operands[0].dtype)
        self.memory.before_write(addresses, old.dtype)
        handles = (TensorHandle(x, values[0].dtype) for x in operands)
        old[active] = update(TensorHandle(addresses, pointers.dtype), *handles).data
        now = self.memory.read(addresses, old.dtype)
        self.memory.changes += now.tobytes() != old[active].tobytes()
        return TensorHandle(old, values[0].dtype)

    def _update_in_rounds(self, combine: Function, pointers: Any, value: Any) -> TensorHandle:
        """Each round takes one lane of each address."""
        order = np.argsort(pointers.data, kind="stable")
        ordered = pointers.data[order]
        rounds = np.arange(len(order)) - np.searchsorted(ordered, ordered)
        old = np.empty_like(value.data)
        for lanes in (order[rounds == each] for each in np.unique(rounds)):
            old[lanes] = self.memory.read(pointers.data[lanes], old.dtype)
            new = combine(*(TensorHandle(x[lanes], value.dtype) for x in (old, value.data)))
            self.memory.write(pointers.data[lanes], new.data)
        return TensorHandle(old, value.dtype)

    def create_atomic_rmw(self, op: Any, pointers: Any, value: Any, mask: Any, *order: Any) -> Any:
        def update(at: TensorHandle, operand: TensorHandle) -> TensorHandle:
            if op == ir.ATOMIC_OP.FADD and operand.data.itemsize == 2:
                return self._update_in_rounds(self.create_fadd, at, operand)
            if op == ir.ATOMIC_OP.XCHG:  # Triton's interpreter exchanges only integers
                operand = TensorHandle(operand.data.view(f"u{operand.data.itemsize}"), value.dtype)
            every = TensorHandle(np.ones(len(at.data), bool), tl.int1)
            old = Operations.create_atomic_rmw(self, op, at, operand, every, *order)
            return self.create_bitcast(old, value.dtype)

        return self._atomically(update, pointers, mask, value)

    def create_atomic_cas(self, pointers: Any, expected: Any, value: Any, *order: Any) -> Any:
        def update(*operands: TensorHandle) -> TensorHandle:
            return Operations.create_atomic_cas(self, *operands, *order)

        return self._atomically(update, pointers, _ALL, expected, value)

    def create_atomic_poll(self, pointers: Any, expected: Any, timeout: Any, *_: Any) -> Any:
        matched = self.create_masked_load(pointers, _ALL, None).data == expected.data
        if timeout is None and not matched.all():
            self.wait_for_others()
        return TensorHandle(matched, tl.int1)

    def create_make_tensor_descriptor(
        self, base: Any, shape: Any, strides: Any, block: Any, _is_signed: bool, padding: Any
    ) -> TensorDescHandle:
        size = _get_np_dtype(base.dtype.element_ty).itemsize
        if any((x % 16).any() for x in (base.data, *(each.data * size for each in strides[:-1]))):
            raise Fault("misaligned address")
        return TensorDescHandle(base, shape, strides, block, padding)

    def _block(self, descriptor: Any, offsets: Sequence[Any]) -> tuple[Any, Any]:
        """Its pointers and its mask. An offset is a scalar, or has one entry for each row."""
        ones = [1] * descriptor.ndim
        pointers, mask = self.create_reshape(descriptor.base, ones), _ALL.data
        for axis, offset in enumerate(offsets):
            along = offset.data.reshape(len(offset.data), -1) + np.arange(
                descriptor.block_shape[axis]
            )
            along = along.reshape(len(along), *ones[:axis], -1, *ones[axis + 1 :])
            size, stride = (
                x[axis].data.reshape(-1, *ones) for x in (descriptor.shape, descriptor.strides)
            )
            pointers = self.create_addptr(pointers, TensorHandle(along * stride, tl.int64))
            mask = mask & (along >= 0) & (along < size)
        return pointers, TensorHandle(mask, tl.int1)

    def create_descriptor_load(self, descriptor: Any, offsets: Any, *_: Any) -> TensorHandle:
        fill = np.nan if descriptor.padding == ir.PADDING_OPTION.PAD_NAN else 0
        other = converted(np.array([fill]), descriptor.base.dtype.element_ty)
        return self.create_masked_load(*self._block(descriptor, offsets), other)

    def create_descriptor_store(self, descriptor: Any, value: Any, offsets: Any) -> None:
        pointers, mask = self._block(descriptor, offsets)
        self.create_masked_store(pointers, value, mask)

    def create_descriptor_gather(self, descriptor: Any, rows: Any, column: Any, _: Any) -> Any:
        return self.create_descriptor_load(descriptor, [rows, column])

    def create_descriptor_scatter(self, descriptor: Any, value: Any, *offsets: Any) -> None:
        self.create_descriptor_store(descriptor, value, offsets)

    def create_descriptor_reduce(self, kind: Any, descriptor: Any, value: Any, at: Any) -> None:
        name = kind.name
        if value.dtype.is_floating():
            name = f"F{name}"
        elif value.dtype.is_int_unsigned() and name in ("MIN", "MAX"):
            name = f"U{name}"
        pointers, mask = self._block(descriptor, at)
        op = getattr(ir.ATOMIC_OP, name)
        self.create_atomic_rmw(op, pointers, value, mask, ir.MEM_SEMANTIC.RELAXED, None)
