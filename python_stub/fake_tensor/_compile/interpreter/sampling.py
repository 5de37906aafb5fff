"""Runs a few programs of a launch with no data, to count the bytes and products of all."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from triton.runtime.interpreter import TensorHandle, _get_np_dtype

from .accesses import Builder

ADDRESS_BITS = 40
"""The address of the n-th tensor of a launch is n shifted by so many bits."""
_PROGRAMS = 8
_ENOUGH_ACCESSES = 2_000
_MOST_ACCESSES = 50_000


class Tally:
    """Stands for the memory. It holds zeros, except for the integers that are known."""

    changes = 0

    def __init__(self, known: dict[int, np.ndarray]) -> None:
        self._known = known
        self.accesses = 0
        self.bytes: Counter[tuple[int, bool]] = Counter()
        """By a tensor's number, and by whether they were written."""

    def reach_all(self) -> None:
        raise NotImplementedError("it makes pointers from numbers")

    def _count(self, addresses: np.ndarray, dtype: np.dtype, writes: bool) -> int:
        self.accesses += 1
        if self.accesses > _MOST_ACCESSES:
            raise NotImplementedError("it takes too long")
        number = int(addresses[0]) >> ADDRESS_BITS if addresses.size else 0
        self.bytes[number, writes] += addresses.size * np.dtype(dtype).itemsize
        return number

    def read(self, addresses: np.ndarray, dtype: np.dtype) -> np.ndarray:
        values = self._known.get(self._count(addresses, dtype, writes=False))
        if values is None or values.dtype != dtype:
            return np.zeros(addresses.size, dtype)
        offsets = addresses.astype(np.int64) % (1 << ADDRESS_BITS)
        return values.take(offsets // values.itemsize, mode="clip")

    def write(self, addresses: np.ndarray, values: np.ndarray) -> None:
        self._count(addresses, values.dtype, writes=True)


class Sampler(Builder):
    memory: Any
    flops = 0
    factor_bits = 32

    def create_dot(self, a: Any, b: Any, total: Any, *precision: Any) -> TensorHandle:
        self.flops += 2 * math.prod(a.data.shape[1:]) * b.data.shape[-1]
        self.factor_bits = a.dtype.scalar.primitive_bitwidth
        return total

    def _atomically(self, update: Any, pointers: Any, mask: Any, *values: Any) -> TensorHandle:
        element = pointers.dtype.element_ty
        old = np.zeros(pointers.data.shape, _get_np_dtype(element))
        self.create_masked_store(pointers, TensorHandle(old, element), mask)
        return TensorHandle(old, element)

    def run_some(self, evaluator: Any, arguments: dict[str, Any], grid: Sequence[int]) -> float:
        """Gives how many programs each one stands for. They are spread evenly along each axis."""
        total = math.prod(grid)
        # In this order, the first few are spread too.
        shares = (np.array([3, 4, 0, 7, 2, 5, 1, 6]) + 0.5) / _PROGRAMS
        places = [(np.roll(shares, 3 * axis) * size).astype(int) for axis, size in enumerate(grid)]
        chosen = (
            np.ravel_multi_index(places, grid, order="F") if total > _PROGRAMS else range(total)
        )
        ran = 0
        for program in chosen:
            self.programs = np.array([program])
            evaluator.run(arguments)
            ran += 1
            if ran % 2 == 0 and self.memory.accesses > _ENOUGH_ACCESSES:
                break
        return total / ran
