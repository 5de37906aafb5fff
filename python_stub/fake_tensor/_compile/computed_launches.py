"""In a mode that computes values, a Triton launch runs in the interpreter."""

import copy
from collections.abc import Sequence
from typing import Any

import torch

from .. import _C
from .._cuda.graphs import is_capturing
from .._patching.functions import Function


def map_tensors(function: Function, value: Any) -> Any:
    """Looks into tuples, tensor descriptors and the wrappers of `triton.reinterpret`."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)([map_tensors(function, each) for each in value])
    if isinstance(getattr(value, "base", None), torch.Tensor):
        value = copy.copy(value)
        value.base = function(value.base)
    return value


def tensors_in(values: Sequence[Any]) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    map_tensors(found.append, tuple(values))
    return found


def on_host(value: Any) -> Any:
    return map_tensors(_C.on_host, value)


def kernel_for(source: Any, backend: Any, options: dict[str, Any]) -> Any:
    """`source` is Triton's `ASTSource`, which has the types and the constants of the arguments."""
    from .interpreter.kernel import Kernel

    known = vars(source.fn).setdefault("_fake_tensor_interpreted", {})
    key = source.hash(), backend.target, repr(options), _C.is_computing()
    if key not in known:
        kernel = Kernel(source, backend, backend.parse_options(dict(options)))
        if _C.is_computing():
            kernel.check(backend)
        known[key] = kernel
    return known[key]


def launch(kernel: Any, values: Sequence[Any], grid: Sequence[int]) -> list[torch.Tensor] | None:
    """Returns the tensors that it wrote, or None if a CUDA graph has captured the launch."""
    real, tensors = on_host(tuple(values)), tensors_in(values)
    real_tensors, written = tensors_in(real), set()
    sizes = [int(size) for size in (*grid, 1, 1)[:3]]
    _C.run_or_capture(lambda: written.update(kernel.run(real, real_tensors, sizes)))
    if is_capturing():
        return None
    pairs = zip(tensors, real_tensors, strict=True)
    return [tensor for tensor, host in pairs if host.untyped_storage().data_ptr() in written]
