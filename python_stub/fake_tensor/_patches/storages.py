"""Storage methods and raw pointers. A fake storage looks like a meta one, which they skip."""

from typing import Any

import torch
from torch import Tensor, UntypedStorage

from .. import _C
from .._errors import UnknownValueError
from .._mode import for_real
from .functions import Function


def is_fake_storage(storage: object) -> bool:
    return isinstance(storage, UntypedStorage) and _C.storage_device(storage) is not None


def real_bytes(storage: UntypedStorage, op: str) -> UntypedStorage:
    """The bytes that a fake storage stands for. They may be a weight's own memory."""
    values, problem = _C.read(_C.as_bytes(storage))
    if values is None:
        raise UnknownValueError(
            f"{op} needs the values of a fake tensor, and they are unknown: {problem}. "
            "Copy real values into it first."
        )
    return values.untyped_storage()


def _address(storage: UntypedStorage) -> int:
    """Distinct for each storage, so that ties can be told. Like CUDA's, the host cannot read it."""
    return (1 << 62) | (storage._cdata << 12)


def host_memory(tensor: Tensor) -> UntypedStorage:
    """Code that asks a CPU tensor for its pointer goes on to read or write there, so it is real.

    The tensor refers to this memory until an operator next writes to it.
    """
    storage = tensor.untyped_storage()
    kept = vars(storage).get("_host_memory")
    if _C.is_blank_and_pinned(tensor):  # a staging buffer, such as safetensors reads into
        memory = UntypedStorage(storage.nbytes())
    else:
        known = real_bytes(storage, "data_ptr")
        memory = known if known is kept else known.clone()
    _C.refer_to(tensor, memory)
    vars(storage)["_host_memory"] = memory
    return memory


def storage_data_ptr(original: Function, self: UntypedStorage) -> int:
    return _address(self) if is_fake_storage(self) else original(self)


def data_ptr(original: Function, self: Tensor) -> int:
    if not _C.is_fake(self):
        return original(self)
    if self.numel() == 0:
        return 0
    start = host_memory(self).data_ptr() if self.is_cpu else _address(self.untyped_storage())
    return start + int(self.storage_offset()) * self.element_size()


def copy(original: Function, self: UntypedStorage, source: Any, *args: Any, **kwargs: Any) -> Any:
    if not (is_fake_storage(self) or is_fake_storage(source)):
        with for_real():
            return original(self, source, *args, **kwargs)
    if self.nbytes() != source.nbytes():
        raise RuntimeError(
            f"copy_: the storage has {self.nbytes()} bytes, and its source {source.nbytes()}"
        )
    _as_tensor(self).copy_(_as_tensor(source))
    return self


def fill(original: Function, self: UntypedStorage, value: int) -> Any:
    _as_tensor(self).fill_(value) if is_fake_storage(self) else original(self, value)
    return self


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
