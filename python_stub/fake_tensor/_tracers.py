"""Makes autograd and PyTorch's own tracers take our tensors for real CUDA tensors."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import _C
from ._mode import borrowing
from ._patching import around, in_place


@in_place(torch.autograd.graph._engine_run_backward)
def _run_backward(
    original: Callable[..., Any], outputs: Sequence[Any], *args: Any, **kwargs: Any
) -> Any:
    with borrowing(*outputs):
        if _C.is_faking():
            _C.prepare_engine()
        return original(outputs, *args, **kwargs)


if hasattr(torch._C, "_is_fake_tensor"):

    @around(torch._C, "_is_fake_tensor")
    def _is_pytorchs_fake(original: Callable[..., bool], tensor: torch.Tensor) -> bool:
        """PyTorch takes any tensor with the Fake key for one of its own."""
        return original(tensor) and not _C.is_fake(tensor)


def _no_dispatch(original: Callable[..., None], self: object) -> None:
    """From torch 2.16 this also switches the Fake key off, and real kernels would get no data."""
    was_off = _C.is_fake_key_off()
    original(self)
    if not was_off and _C.is_installed():
        _C.let_fake_key_through()


around(torch._C._DisableTorchDispatch, "__init__")(_no_dispatch)
around(torch._C._DisableTorchDispatch, "__enter__")(_no_dispatch)


@around(torch._C, "_unset_dispatch_mode")
def _unset_dispatch_mode(original: Callable[..., Any], key: Any) -> Any:
    """PyTorch's C++ fake mode switches the Fake key off when it ends, for us too."""
    ended = original(key)
    if _C.is_faking():
        _C.include_fake_key()
    return ended


@around(torch._ops, "key_extractor")
def _key_extractor(original: Callable[..., Any], tensors: Sequence[torch.Tensor], mask: Any) -> Any:
    """Operators such as `torch.cond` dispatch in Python, where our keys mean nothing."""
    if _C.is_installed():
        theirs = any(map(getattr(torch._C, "_is_fake_tensor", lambda _: False), tensors))
        mask = mask - torch._C.DispatchKeySet.from_raw_repr(_C.keys_to_hide(theirs))
    return original(tensors, mask)


@around(torch._C, "_ensureCUDADeviceGuardSet")
def _keep_our_device_guard(original: Callable[[], None]) -> None:
    """PyTorch's fake mode installs a guard that lacks events and dies with its thread."""
    if not _C.is_installed():
        original()


@dataclasses.dataclass
class _KernelContext:
    """What `torch.library.get_ctx()` gives a user's fake kernel that runs on our tensors."""

    upper_bound: int | None = None

    def new_dynamic_size(self, *, min: int = 0, max: int | None = None) -> int:
        return _C.assume_dynamic_size(self.upper_bound if max is None else max)

    create_unbacked_symint = new_dynamic_size


_set_context = torch._library.fake_impl.set_ctx_getter


@around(torch._library.fake_impl, "set_ctx_getter")
def _set_ctx_getter(original: Callable[..., Any], getter: Callable[[], Any]) -> Any:
    """On the Meta key, PyTorch refuses data-dependent sizes. We have a policy for them."""
    return original(_KernelContext if _C.in_user_kernel() else getter)


def sizes_at_most(bound: int) -> contextlib.AbstractContextManager[None]:
    """For a fake kernel that asks for a data-dependent size without saying how large it gets."""
    if not _C.in_user_kernel():
        return contextlib.nullcontext()
    return _set_context(lambda: _KernelContext(bound))
