"""Storage methods. A fake storage looks like a meta one, which they skip."""

from typing import Any, NoReturn

import torch
from torch import Tensor, UntypedStorage

from .. import _C
from .._errors import RealTensorError
from .._mode import for_real
from .functions import Function


def is_fake_storage(storage: object) -> bool:
    return isinstance(storage, UntypedStorage) and _C.storage_device(storage) is not None


def real_bytes(storage: UntypedStorage, op: str) -> UntypedStorage:
    """The bytes that a fake storage stands for. They may be a weight's own memory."""
    return _C.values_to_save(op, "a fake tensor", _C.as_bytes(storage)).untyped_storage()


def refuse_real_write(op: str) -> NoReturn:
    raise RealTensorError(
        f"{op} would write to a real tensor inside a FakeTensorMode, which computes nothing. "
        "Copy the tensor inside the mode first. To write for real, use fake_tensor.suspended()."
    )


def _protect(storage: UntypedStorage, op: str) -> None:
    """A storage that no tensor has yet is being built, as by `clone`."""
    if _C.in_mode() and storage.device.type != "meta":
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


def clone(original: Function, self: UntypedStorage) -> UntypedStorage:
    return _C.as_bytes(self).clone().untyped_storage() if is_fake_storage(self) else original(self)


def share(original: Function, self: UntypedStorage, *args: Any, **kwargs: Any) -> Any:
    """There is no memory to move, as there is none for a real CUDA storage."""
    return self if is_fake_storage(self) else original(self, *args, **kwargs)


def _as_tensor(storage: UntypedStorage) -> Tensor:
    if is_fake_storage(storage):
        return _C.as_bytes(storage)
    with for_real():
        return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
