"""Storage methods. A fake storage looks like a meta one, which they skip."""

import contextlib
from typing import Any, NoReturn

import torch
from torch import Tensor, UntypedStorage

from .. import _C
from .._core.errors import RealTensorError, UnknownValueError
from .._core.scopes import for_real
from .._patching.functions import Function


def is_fake_storage(storage: object) -> bool:
    return isinstance(storage, UntypedStorage) and _C.storage_device(storage) is not None


def real_bytes(storage: UntypedStorage, op: str) -> UntypedStorage:
    """The bytes that a fake storage stands for. They may be a weight's own memory."""
    return _C.values_to_save(op, "a fake tensor", _C.as_bytes(storage)).untyped_storage()


def _device(self: UntypedStorage) -> Any:
    """With lazy values it stays meta, so that PyTorch rebuilds tensors without making real ones."""
    return (_C.is_computing() and _C.storage_device(self)) or super(UntypedStorage, self).device


def _construct(cls: Any, *args: Any, **kwargs: Any) -> Any:
    """PyTorch would go straight to CUDA's allocator."""
    device = kwargs.get("device")
    if device is None or not _C.is_faking() or torch.device(device).type != "cuda":
        return torch._C.StorageBase.__new__(cls, *args, **kwargs)
    if args and isinstance(args[0], int):
        return torch.empty(args[0], dtype=torch.uint8, device=device).untyped_storage()
    return torch.tensor(cls(*args).tolist(), dtype=torch.uint8, device=device).untyped_storage()


def cover_members(_torch: Any) -> None:
    """`UntypedStorage` inherits both from a class in C, and neither is a function to intercept."""
    storage: Any = UntypedStorage
    storage.device, storage.__new__ = property(_device), _construct


def new(original: Function, self: UntypedStorage) -> UntypedStorage:
    is_fake = is_fake_storage(self)
    return _C.as_bytes(self).new_empty(0).untyped_storage() if is_fake else original(self)


def refuse_real_write(op: str) -> NoReturn:
    raise RealTensorError(
        f"{op} would write to a real tensor inside a FakeTensorMode, which computes nothing. "
        "Copy the tensor inside the mode first. To write for real, use fake_tensor.suspended()."
    )


def _protect(storage: UntypedStorage, op: str) -> None:
    """A storage that no tensor has yet is being built, as by `clone`."""
    if _C.fakes_cpu() and storage.device.type != "meta":
        if torch._C._storage_Use_Count(storage._cdata) > 1:
            refuse_real_write(f"UntypedStorage.{op}")


def resize(original: Function, self: UntypedStorage, size: int) -> Any:
    """FSDP frees and regains its parameters this way."""
    if is_fake_storage(self):
        _C.resize_storage(self, size)
        return self
    if size != self.nbytes():
        _protect(self, "resize_")
    return original(self, size)


def copy(original: Function, self: UntypedStorage, source: Any, *args: Any, **kwargs: Any) -> Any:
    if not (is_fake_storage(self) or is_fake_storage(source)):
        _protect(self, "copy_")
        with for_real():
            return original(self, source, *args, **kwargs)
    if self.nbytes() != source.nbytes():
        raise RuntimeError(
            f"copy_: the storage has {self.nbytes()} bytes, and its source {source.nbytes()}"
        )
    _as_tensor(self).copy_(_as_tensor(source))
    return self


def fill(original: Function, self: UntypedStorage, value: int) -> Any:
    if is_fake_storage(self):
        _as_tensor(self).fill_(value)
        return self
    _protect(self, "fill_")
    with for_real():
        return original(self, value)


def part(original: Function, self: UntypedStorage, *args: Any, **kwargs: Any) -> Any:
    """A slice shares the storage's memory, which only computed values have."""
    if not (_C.is_computing() and is_fake_storage(self) and isinstance(args[0], slice)):
        return original(self, *args, **kwargs)
    memory = _C.on_host(_C.as_bytes(self)).untyped_storage()[args[0]]
    storage = _C.mirror(UntypedStorage(memory.nbytes(), device="meta"), self.device)
    _C.share_memory(storage, memory)
    return storage


def clone(original: Function, self: UntypedStorage) -> UntypedStorage:
    return _C.as_bytes(self).clone().untyped_storage() if is_fake_storage(self) else original(self)


def share(original: Function, self: UntypedStorage, *args: Any, **kwargs: Any) -> Any:
    """As for real, a CUDA storage stays as it is, and one on the CPU moves to shared memory."""
    if not is_fake_storage(self):
        return original(self, *args, **kwargs)
    if _C.storage_device(self) == torch.device("cpu") and not self.is_shared() and self.nbytes():
        values = None if _C.is_uninitialized(self) else _known_or_assumed(self)
        with for_real():
            real = UntypedStorage._new_shared(self.nbytes())
            _C.share_memory(self, real if values is None else real.copy_(values))
    return self


def _known_or_assumed(storage: UntypedStorage) -> UntypedStorage:
    with contextlib.suppress(UnknownValueError):
        return _C.lend_memory(storage)
    assumed = _C.assume_values("share_memory_", _C.as_bytes(storage))
    with for_real():
        return assumed.contiguous().untyped_storage()


def is_shared(original: Function, self: UntypedStorage) -> bool:
    """PyTorch says so of every CUDA storage."""
    if (device := _C.storage_device(self)) is not None and device.type == "cuda":
        return True
    memory = _C.shared_memory(self) if is_fake_storage(self) else self
    return memory is not None and original(memory)


def _as_tensor(storage: UntypedStorage) -> Tensor:
    if is_fake_storage(storage):
        return _C.as_bytes(storage)
    with for_real():
        return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def stage(original: Function, self: Any, storage: UntypedStorage, *args: Any, **kwargs: Any) -> Any:
    """An asynchronous checkpoint would copy it into real memory."""
    if not is_fake_storage(storage):
        return original(self, storage, *args, **kwargs)
    return _C.as_bytes(storage).to("cpu", copy=True).untyped_storage()
