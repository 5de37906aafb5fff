"""A kernel with the types of its arguments, and how it runs over a grid."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime.interpreter import TensorHandle

from ..._core.errors import UnsupportedOperatorError
from ..._core.scopes import for_real
from .accesses import Builder
from .evaluator import Evaluator
from .floats import converted
from .memory import Memory
from .releases import as_value, place_of
from .sampling import Sampler, Tally
from .semantic import BATCH_ELEMENTS, Semantic
from .signals import Diverged, Fault, TooWide

_LARGEST_GRID = 2**31 - 1, 65535, 65535


@contextlib.contextmanager
def _on_plain_tensors() -> Iterator[None]:
    with for_real(), torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        with np.errstate(all="ignore"):
            yield


def _pointer(value: Any, dtype: Any) -> Any:
    address = value.data_ptr() if hasattr(value, "data_ptr") else value or 0
    return tl.tensor(TensorHandle(np.array([address], np.uint64), dtype), dtype)


class Kernel:
    def __init__(self, source: Any, backend: Any, options: Any) -> None:
        self._source, self._function = source, source.fn
        # The checks for overflow are assertions, which only `debug` keeps.
        checks = bool(options.sanitize_overflow and options.debug)
        self._options = dataclasses.replace(options, sanitize_overflow=checks)
        self._codegen = backend.get_codegen_implementation(options)
        self._modules = backend.get_module_map()
        self._batch = 1 << 12

    def check(self, backend: Any) -> None:
        """Triton's front end sees the kernel, and raises what it would on a GPU."""
        if self._function.is_gluon():
            raise self._unsupported("it is written in Gluon")
        context = ir.context()
        ir.load_dialects(context)
        backend.load_dialects(context)
        self._source.make_ir(backend.target, self._options, self._codegen, self._modules, context)

    def _unsupported(self, cause: str) -> UnsupportedOperatorError:
        return UnsupportedOperatorError(
            f"The Triton kernel {self._function.__name__} cannot be computed without a GPU: "
            f"{cause}. Run this test on a real GPU."
        )

    def _argument(self, semantic: Semantic, path: tuple[int, ...], kind: Any, value: Any) -> Any:
        if path in self._source.constants or kind == "constexpr":
            return as_value(self._source.constants.get(path, value))
        if isinstance(kind, tuple):
            parts = enumerate(zip(kind, value, strict=True))
            items = [self._argument(semantic, (*path, i), *part) for i, part in parts]
            fields = getattr(kind, "_fields", None)
            return tl.tuple(items, tl.tuple_type([each.type for each in items], fields))
        dtype = tl.str_to_ty(kind, None)
        if kind.startswith("tensordesc"):
            base = _pointer(value.base, tl.pointer_type(dtype.block_type.element_ty))
            sizes = (list(map(tl.constexpr, x)) for x in (value.shape, value.strides))
            return semantic.make_tensor_descriptor(base, *sizes, value.block_shape, value.padding)
        if not dtype.is_ptr():
            return tl.tensor(converted(np.array([value]), dtype), dtype)
        if isinstance(value, int):
            semantic.builder.memory.reach_all()
        return _pointer(value, dtype)

    def _evaluator(self, builder: Builder) -> Evaluator:
        builder.options, builder.codegen_fns = self._options, self._codegen
        builder.module_map = self._modules
        return Evaluator(self._function, builder)

    def _arguments(self, evaluator: Evaluator, values: Sequence[Any]) -> dict[str, Any]:
        return {
            name: self._argument(
                evaluator.semantic, (i,), self._source.signature.get(name), values[i]
            )
            for i, name in enumerate(self._function.arg_names)
        }

    def sample(
        self, values: Sequence[Any], known: Any, grid: Sequence[int]
    ) -> tuple[Sampler, float]:
        """Gives the counts of a few programs, and how many each one stands for."""
        with _on_plain_tensors():
            sampler = Sampler(grid, Tally(known))  # type: ignore[arg-type]
            evaluator = self._evaluator(sampler)
            try:
                return sampler, sampler.run_some(
                    evaluator, self._arguments(evaluator, values), grid
                )
            except (Fault, Diverged, TooWide) as signal:
                raise NotImplementedError from signal

    def run(self, values: Sequence[Any], tensors: Sequence[Any], grid: Sequence[int]) -> set[int]:
        """`tensors` are the real ones in `values`. Returns where the written storages start."""
        if not all(0 <= size <= most for size, most in zip(grid, _LARGEST_GRID, strict=True)):
            raise RuntimeError(f"Triton Error [CUDA]: invalid argument: the grid is {tuple(grid)}")
        with _on_plain_tensors():
            builder = Builder(grid, Memory(tensors))
            evaluator = self._evaluator(builder)
            try:
                arguments = self._arguments(evaluator, values)
                first, count = 0, math.prod(grid)
                while first < count:
                    programs = np.arange(first, min(first + self._batch, count))
                    self._run_batch(evaluator, arguments, programs)
                    first += len(programs)
                return builder.memory.written
            except (Fault, Exception) as error:
                failure = error
        where = f"{place_of(self._function)[0]}:{evaluator.line}"
        if isinstance(failure, Fault):
            raise torch.AcceleratorError(
                f"CUDA error: {failure}\nin the Triton kernel {self._function.__name__} at {where}"
            )
        cause: BaseException = failure
        while cause.__cause__ is not None:
            cause = cause.__cause__
        if isinstance(cause, MemoryError):
            raise cause
        text = cause if isinstance(cause, NotImplementedError) else repr(cause)
        raise self._unsupported(f"{text} ({where})") from cause

    def _run_batch(self, evaluator: Evaluator, arguments: Any, programs: np.ndarray) -> None:
        builder, waiting = evaluator.builder, [programs]
        while waiting:
            builder.programs = programs = waiting.pop()
            builder.has_used_atomics = False
            builder.memory.journal = [] if len(programs) > 1 else None
            try:
                evaluator.run(arguments)
                continue
            except TooWide as block:
                self._batch = max(BATCH_ELEMENTS // block.elements, 1)
                groups = np.split(programs, range(self._batch, len(programs), self._batch))
            except Diverged as split:
                # Programs that meet through atomics, at a lock for one, go one by one in order.
                alone = builder.has_used_atomics
                groups = list(programs[:, None]) if alone else [programs[x] for x in split.groups]
            builder.memory.undo()
            waiting += reversed(groups)
