"""The tensor methods that go around the dispatcher: they read memory or look at dispatch keys."""

from typing import Any

import torch
from torch import Tensor, nn

from .. import _C
from .._core.errors import UnknownValueError
from .._core.scopes import for_real, resumed_for
from .._core.subclasses import is_wrapper
from .._patching.functions import Function


def _values(tensor: Tensor, op: str) -> tuple[Tensor, bool]:
    """Real values, and whether they are known and not assumed. They may be a weight's memory."""
    _C.note_download(tensor, op)
    if (known := _C.read(tensor)) is not None:
        return known, True
    return _C.assume_values(op, tensor), False


def _check_host_read(tensor: Tensor, op: str) -> None:
    """A copy from a GPU may still be writing to a real tensor."""
    if _C.is_computing() and not _C.is_fake(tensor):
        _C.note_download(tensor, op)


def tolist(original: Function, self: Tensor) -> Any:
    _check_host_read(self, "tolist")
    values = _values(self, "tolist")[0] if _C.is_fake(self) else self
    if not (values.is_conj() or values.is_neg()):
        return original(values)
    with for_real():
        return original(values)


def numpy(original: Function, self: Tensor, *, force: bool = False) -> Any:
    _check_host_read(self, "numpy")
    if not _C.is_fake(self):
        with for_real():
            return original(self, force=force)
    if not force and (self.is_cuda or (self.requires_grad and torch.is_grad_enabled())):
        return original(self)  # raises, as for a real tensor
    storage = self.untyped_storage()
    if self.is_cpu and _C.is_uninitialized(storage) and _C.mode_of(self).assumes:
        _C.as_bytes(storage).zero_()  # the array is there to be filled
    values, is_known = _values(self, "numpy")
    shares = is_known and self.is_cpu and self.numel() and not (self.is_conj() or self.is_neg())
    memory = _C.lend_memory(storage) if shares else None
    with for_real():
        if memory is None:
            return original(values.clone(), force=True)
        place = self.storage_offset(), self.shape, self.stride()
        return original(values.new_empty(0).set_(memory, *place))


def dlpack(original: Function, self: Tensor, *args: Any, **kwargs: Any) -> Any:
    """For a CUDA tensor PyTorch would first wait for its stream."""
    if _C.is_fake(self) and self.is_cuda:
        raise UnknownValueError(
            f"__dlpack__: a fake tensor on {self.device} has no memory to share. "
            "Share fake_tensor.materialize(tensor) instead."
        )
    if _C.is_fake(self):
        self.data_ptr()  # raises unless its values are known
    return original(self, *args, **kwargs)


def to_string(original: Function, self: Tensor, **kwargs: Any) -> str:
    if _C.is_computing():
        return original(self, **kwargs)
    if is_wrapper(self) or not _C.is_fake(self):
        with for_real():
            return original(self, **kwargs)
    _C.note_download(self, "repr")
    values = _C.read(self)
    with for_real(), torch.utils._python_dispatch._disable_current_modes():
        if values is not None and (self.layout != torch.strided or self.is_quantized):
            return f"{original(values)[:-1]}, device='{self.device}', fake=True)"
        shown = "..." if values is None else torch._tensor_str._tensor_str(values, len("tensor("))
    facts = [
        f"size={tuple(self.shape)}",
        f"dtype={self.dtype}",
        f"device='{self.device}'",
    ]
    if self.layout != torch.strided:
        facts += [f"nnz={self._nnz()}", f"layout={self.layout}"]
    if self.grad_fn is not None:
        facts.append(f"grad_fn=<{type(self.grad_fn).__name__}>")
    elif self.requires_grad:
        facts.append("requires_grad=True")
    return f"tensor({shown}, {', '.join(facts)}, fake=True)"


def format_tensor(original: Function, self: Tensor, spec: str) -> str:
    """A zero-dim tensor formats as its number, if that is known or may be assumed."""
    try:
        return original(self, spec)
    except UnknownValueError:
        if spec:
            raise
        return str(self)


def new(original: Function, self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The old constructors take a tensor's highest dispatch key for its backend."""
    if not _C.is_fake(self):
        return original(self, *args, **kwargs)
    with resumed_for(self):
        return original(_C.without_our_keys(self), *args, **kwargs)


def is_instance(original: Function, cls: Any, thing: Any) -> bool:
    """So do old types such as `torch.ByteTensor`, which torchvision's `ToTensor` asks about."""
    return original(cls, _C.without_our_keys(thing) if _C.is_fake(thing) else thing)


def _copies_as_fake(tensor: Tensor) -> bool:
    plain = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided
    return _C.is_fake(tensor) or (
        _C.fakes_cpu() and plain and not tensor.is_meta and not tensor.is_quantized
    )


def deepcopy(original: Function, self: Tensor, memo: dict[Any, Any]) -> Tensor:
    if not _copies_as_fake(self):
        return original(self, memo)
    with resumed_for(self):
        if self.layout != torch.strided or self.is_quantized:
            return memo.setdefault(
                id(self), self.detach().clone().requires_grad_(self.requires_grad)
            )
        # PyTorch looks here before it copies a storage byte by byte.
        storages = memo.setdefault("torch", {})
        storages.setdefault(self.untyped_storage()._cdata, _C.clone_storage(self))
        return original(self, memo)


def deepcopy_parameter(original: Function, self: nn.Parameter, memo: dict[Any, Any]) -> Tensor:
    # PyTorch clones `.data`, whose version counter would not show later writes to the parameter.
    if id(self) not in memo and _copies_as_fake(self):
        memo[id(self)] = type(self)(self.detach().clone(), self.requires_grad)
    return original(self, memo)
