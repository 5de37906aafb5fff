"""The memory that a launch may touch. Every address is checked before it is followed."""

import bisect
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from ... import _C
from ..._tensors.pointers import with_addresses_on_cuda
from .signals import Fault


class Memory:
    def __init__(self, on_host: Iterable[torch.Tensor]) -> None:
        self._regions: dict[int, np.ndarray] = {}
        self._add(on_host)
        self._reaches_all = False
        self.written: set[int] = set()
        """The addresses at which the written storages start."""
        self.journal: list[tuple[np.ndarray, np.ndarray, np.ndarray]] | None = None
        """If it is a list, what each write replaced: the array, the indices and the values."""
        self.changes = 0

    def _add(self, on_host: Iterable[torch.Tensor]) -> None:
        for storage in (tensor.untyped_storage() for tensor in on_host):
            whole = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
            self._regions[storage.data_ptr()] = np.from_dlpack(whole)
        self._starts = sorted(self._regions)

    def reach_all(self) -> None:
        """A kernel that makes pointers from numbers may use any tensor whose address was taken."""
        if not self._reaches_all:
            self._reaches_all = True
            self._add(map(_C.on_host, with_addresses_on_cuda(computed=True)))

    def _locate(self, addresses: np.ndarray, dtype: np.dtype) -> Iterator[tuple[Any, ...]]:
        """For each storage: its start, its elements, the addresses in it, and their indices."""
        size = dtype.itemsize
        if size > 1 and int(np.bitwise_or.reduce(addresses)) % size:
            raise Fault("misaligned address")
        lanes: Any = slice(None)
        while (rest := addresses[lanes]).size:
            lowest = int(rest.min())
            position = bisect.bisect(self._starts, lowest)
            start = self._starts[position - 1] if position else 0
            region = self._regions.get(start, np.empty(0, np.uint8))
            elements = region[: len(region) // size * size].view(dtype)
            end = start + elements.nbytes
            if lowest >= end:
                raise Fault("an illegal memory access was encountered")
            is_last = rest.max() < end
            here = lanes if is_last else (addresses >= lowest) & (addresses < end)
            indices = (addresses[here] - start).view(np.int64)
            indices >>= size.bit_length() - 1
            yield start, elements, here, indices
            if is_last:
                return
            lanes = addresses >= end

    def read(self, addresses: np.ndarray, dtype: np.dtype) -> np.ndarray:
        values = np.empty(len(addresses), dtype)
        for _, elements, lanes, indices in self._locate(addresses, dtype):
            values[lanes] = elements.take(indices)
        return values

    def before_write(self, addresses: np.ndarray, dtype: np.dtype) -> list[tuple[Any, ...]]:
        places = list(self._locate(addresses, dtype))
        for start, elements, _, indices in places:
            self.written.add(start)
            if self.journal is not None:
                self.journal.append((elements, indices, elements.take(indices)))
        return places

    def write(self, addresses: np.ndarray, values: np.ndarray) -> None:
        for _, elements, lanes, indices in self.before_write(addresses, values.dtype):
            elements[indices] = values[lanes]
            self.changes += 1

    def undo(self) -> None:
        while self.journal:
            elements, indices, values = self.journal.pop()
            elements[indices] = values
