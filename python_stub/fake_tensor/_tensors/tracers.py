"""Makes autograd and PyTorch's own tracers take our tensors for real CUDA tensors."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .. import _C
from .._core.scopes import resumed_for
from .._patching.functions import Function


def run_backward(original: Function, outputs: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    with resumed_for(*outputs):
        if _C.is_faking():
            _C.prepare_engine()
        return original(outputs, *args, **kwargs)


def is_pytorchs_fake(original: Function, tensor: torch.Tensor) -> bool:
    """PyTorch takes any tensor with the Fake key for one of its own."""
    return original(tensor) and not _C.is_fake(tensor)


def hide_from_dynamo(trace_rules: Any) -> None:
    """After a graph break Dynamo compiles each function that runs, which would include handlers."""
    subjects = "core patching tensors cuda compile distributed serialization command mode restore"
    for name in (*subjects.split(), "inference.untouched", "inference.higher_order"):
        trace_rules.add(f"fake_tensor._{name}")


def no_dispatch(original: Function, self: object) -> None:
    """From torch 2.16 this also switches the Fake key off, and real kernels would get no data."""
    was_off = _C.is_fake_key_off()
    original(self)
    if not was_off:
        _C.let_fake_key_through()


def unset_dispatch_mode(original: Function, key: Any) -> Any:
    """PyTorch's C++ fake mode switches the Fake key off when it ends, for us too."""
    ended = original(key)
    if _C.is_faking():
        _C.include_fake_key()
    return ended


def key_extractor(original: Function, tensors: Sequence[torch.Tensor], mask: Any) -> Any:
    """Operators such as `torch.cond` dispatch in Python, where our keys mean nothing."""
    theirs = any(map(getattr(torch._C, "_is_fake_tensor", lambda _: False), tensors))
    mask = mask - torch._C.DispatchKeySet.from_raw_repr(_C.keys_to_hide(theirs))
    return original(tensors, mask)


@dataclasses.dataclass
class _KernelContext:
    """What `torch.library.get_ctx()` gives a user's fake kernel that runs on our tensors."""

    upper_bound: int | None = None

    def new_dynamic_size(self, *, min: int = 0, max: int | None = None) -> int:
        return _C.assume_dynamic_size(self.upper_bound if max is None else max)

    create_unbacked_symint = new_dynamic_size


def set_ctx_getter(original: Function, getter: Callable[[], Any]) -> Any:
    """On the Meta key, PyTorch refuses data-dependent sizes. We have a policy for them."""
    ours = isinstance(getter, functools.partial) and getter.func is _KernelContext
    return original(_KernelContext if _C.in_user_kernel() and not ours else getter)


def sizes_at_most(bound: int) -> contextlib.AbstractContextManager[None]:
    """For a fake kernel that asks for a data-dependent size without saying how large it gets."""
    if not _C.in_user_kernel():
        return contextlib.nullcontext()
    return torch._library.fake_impl.set_ctx_getter(functools.partial(_KernelContext, bound))
