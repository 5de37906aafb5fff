"""`FakeTensorMode`: its options, and what it tells of a run."""

import contextlib
import numbers
import os
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch

from . import _C
from ._compile.triton_kernels import compiling_modes
from ._core import children
from ._core.scopes import Entry, entered, within
from ._cuda.graphs import ending_captures
from ._machine import Gpu, MemoryUsage, Transfer, gpu_index, native_gpu, native_limit
from ._profile import PeakMemory, TimeEstimate, peak_from, watch_optimizers

Number = bool | int | float | complex


class Assumption(NamedTuple):
    """An answer that the mode gave without knowing it."""

    op: str
    """The operator that asked, such as "aten::nonzero"."""
    cause: str
    """Where the value became unknown."""
    location: str
    """The user's "file:line"."""
    is_size: bool
    """Whether it is a size that depends on data, as opposed to a value."""
    answer: Number
    times: int
    """How often this very assumption was made."""


class FakeTensorMode:
    """Inside it, operators on this thread make fake tensors, and refuse to write to real ones.

    Modes nest, and one may be entered again. Fake tensors stay usable after it ends.

    Args:
        gpu: A profile such as "H100" or "rtx 4090", a size such as "24GB", a `Gpu`, or the .json
            file of `fake-tensor --calibrate`.
        devices: How many GPUs the virtual machine has.
        memory_limit: What may be reserved on each device: bytes, a size such as "20GB", or "gpu"
            for all that the CUDA context leaves. Going over raises `torch.OutOfMemoryError`.
        allow_non_fake_inputs: When false, a real tensor is accepted only by a move or a copy.
        unknown_values: What happens when code asks for a value that is unknown. "error" raises.
            "assume" takes unknown tensors for zeros, spreads indices evenly, and gives the upper
            bound for a size. A callable gets that `Assumption` and returns the answer to use, or
            None to keep it.
        known_value_limit: Values that a GPU or a network computes are followed while every tensor
            involved has at most this many elements. Moves, casts, copies and the host's data are
            followed at any size.
        save_unknown: Lets unknown values be saved, as placeholders that only a mode can load.
        compile_kernels: Compiles each Triton kernel that is launched, Inductor's too, for the GPU.
            One that would not build, or would need too much shared memory, then raises.
        cuda_draws: With "cpu", random numbers on cuda are valid samples from the CPU's generator.
        profile: Records what `memory_at_peak` and `estimated_time` give. Operators take longer.
        compute_values: For tests. CPU tensors are real, each call on cuda is computed by the CPU's
            kernels, and races between streams are errors. New threads and processes have the GPUs
            too. Nothing is assumed, so the options on values above do not apply.
        network: The rate between nodes for each GPU, such as "400Gb/s". The default is the variable
            FAKE_TENSOR_NETWORK, or else the rate of the GPU's usual cluster.
    """

    def __init__(
        self,
        *,
        gpu: str | Gpu = "A100-80GB",
        devices: int = 8,
        memory_limit: int | str | None = None,
        allow_non_fake_inputs: bool = True,
        unknown_values: Literal["error", "assume"]
        | Callable[[Assumption], Number | None] = "error",
        known_value_limit: int = 2**24,
        save_unknown: bool = False,
        compile_kernels: bool = False,
        cuda_draws: Literal["unknown", "cpu"] = "unknown",
        profile: bool = False,
        compute_values: bool = False,
        network: str | None = None,
    ) -> None:
        if cuda_draws not in ("unknown", "cpu"):
            raise ValueError(
                f'FakeTensorMode: cuda_draws must be "unknown" or "cpu", but is {cuda_draws!r}'
            )
        if not callable(unknown_values) and unknown_values not in ("error", "assume"):
            raise ValueError(
                'FakeTensorMode: unknown_values must be "error", "assume" or a callable, '
                f"but is {unknown_values!r}"
            )
        self._open: list[tuple[list[Entry], Entry]] = []  # each with its thread's entries
        self._callback = unknown_values if callable(unknown_values) else None
        self._mode = _C.Mode(
            gpu=native_gpu(gpu),
            devices=devices,
            memory_limit=native_limit(memory_limit),
            allow_non_fake_inputs=allow_non_fake_inputs,
            assume=unknown_values != "error",
            ask=self._callback is not None,
            known_value_limit=known_value_limit,
            save_unknown=save_unknown,
            draws_on_cpu=cuda_draws == "cpu",
            profile=profile,
            compute_values=compute_values,
            network=network or "",
        )
        self._memory_limit = memory_limit
        if profile:
            watch_optimizers()
        if compile_kernels:
            compiling_modes.add(self._mode)

    @property
    def gpu(self) -> Gpu:
        """The kind of GPU that the virtual machine has."""
        native = self._mode.gpu
        return Gpu(divmod(native.capability, 10), native.memory, native.name)

    @property
    def devices(self) -> int:
        """How many GPUs the virtual machine has."""
        return self._mode.devices

    @property
    def transfers(self) -> list[Transfer]:
        """Every copy between devices and every implicit synchronization so far."""
        return [Transfer(*row) for row in self._mode.transfers()]

    def memory(self, device: torch.device | str | int = 0) -> MemoryUsage:
        """The memory of one GPU. With no index, "cuda" stands for the first."""
        return MemoryUsage(*self._mode.memory(gpu_index(device, "memory")))

    def memory_at_peak(self, device: torch.device | str | int = 0) -> PeakMemory:
        """What held the memory of one GPU at its peak. It needs `profile=True`."""
        profiler = self._mode.whole_profile("memory_at_peak")
        return peak_from(profiler.peak(gpu_index(device, "memory_at_peak")))

    def estimated_time(self) -> TimeEstimate:
        """How long the GPUs would have taken so far. It needs `profile=True`."""
        profiler = self._mode.whole_profile("estimated_time")
        seconds, flops, communicated, modules, *_ = profiler.time()
        return TimeEstimate(seconds, flops, communicated, dict(modules))

    @property
    def assumptions(self) -> list[Assumption]:
        """Every answer given so far in place of an unknown value."""
        return [Assumption(*row) for row in self._mode.assumptions()]

    def __enter__(self) -> "FakeTensorMode":
        block = contextlib.ExitStack()
        block.enter_context(within(self._mode.enter(), faking=True))
        block.enter_context(ending_captures())
        if self._mode.computes and not self._open:
            machine = {"module": "fake_tensor._child", "gpu": self.gpu, "devices": self.devices}
            machine |= {"memory_limit": self._memory_limit}
            machine |= {"visible": os.environ.get("CUDA_VISIBLE_DEVICES")}
            block.callback(children.put_back, children.put_on(machine))
        entered.entries.append(entry := Entry(self, block))
        self._open.append((entered.entries, entry))
        return self

    def __exit__(self, *_exception: object) -> None:
        # A generator function that holds the mode may be closed on another thread than its own.
        candidates = [pair for pair in self._open if pair[0] is entered.entries] or self._open
        if not candidates:
            raise RuntimeError("FakeTensorMode: this thread has not entered the mode it is leaving")
        entries, entry = candidates[-1]
        self._open.remove(candidates[-1])
        entries.remove(entry)
        entry.block.close()
        _C.forget_orphans()


def ask_callback(row: tuple[Any, ...]) -> Number | None:
    """Called by the extension, for the innermost mode of this thread."""
    callback = entered.entries[-1].mode._callback
    answer: Number | None = callback(Assumption(*row)) if callback is not None else None
    if answer is not None and not isinstance(answer, numbers.Number):
        raise TypeError(f"the unknown_values callback must return a number or None, not {answer!r}")
    return answer
