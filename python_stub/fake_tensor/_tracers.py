"""Makes autograd and PyTorch's own tracers take our tensors for real CUDA tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import _C
from ._mode import borrowing
from ._patching import around


def _run_backward(
    original: Callable[..., Any], outputs: Sequence[Any], *args: Any, **kwargs: Any
) -> Any:
    with borrowing(*outputs):
        return original(outputs, *args, **kwargs)


around(torch.autograd, "_engine_run_backward")(_run_backward)

if hasattr(torch._C, "_is_fake_tensor"):

    @around(torch._C, "_is_fake_tensor")
    def _is_pytorchs_fake(original: Callable[..., bool], tensor: torch.Tensor) -> bool:
        """PyTorch takes any tensor with the Fake key for one of its own."""
        return original(tensor) and not _C.is_fake(tensor)


@around(torch._C._DisableTorchDispatch, "__enter__")
def _enter_no_dispatch(original: Callable[..., None], self: object) -> None:
    """From torch 2.16 this also switches the Fake key off, and real kernels would get no data."""
    was_off = _C.is_fake_key_off()
    original(self)
    if not was_off and _C.is_installed():
        _C.let_fake_key_through()


@around(torch._C, "_ensureCUDADeviceGuardSet")
def _keep_our_device_guard(original: Callable[[], None]) -> None:
    """PyTorch's fake mode installs a guard without streams or events, which dies with its thread."""
    if not _C.is_installed():
        original()
