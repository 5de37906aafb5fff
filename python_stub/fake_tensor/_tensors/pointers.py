"""Raw pointers. That of a CPU tensor with known values leads to those values.

Python code also takes pointers only to tell ties. So where there are no values it gets a made-up
address, which the host cannot read, as it cannot read one of CUDA's.
"""

import contextlib
import ctypes
import itertools
import weakref
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from .. import _C
from .._core.errors import UnknownValueError
from .._patching.functions import Function
from .storages import is_fake_storage, real_bytes, refuse_real_write

# A made-up address has this bit, the number of its storage, and an offset of so many bits.
_MADE_UP = 1 << 62
_OFFSET_BITS = 38
_counter = itertools.count()
_storages: weakref.WeakValueDictionary[int, UntypedStorage] = weakref.WeakValueDictionary()


def _made_up_address(storage: UntypedStorage) -> int:
    while "_address" not in vars(storage):
        number = next(_counter) % (_MADE_UP >> _OFFSET_BITS)
        if _storages.setdefault(number, storage) is storage:
            vars(storage)["_address"] = _MADE_UP | number << _OFFSET_BITS
    return vars(storage)["_address"]


def has_made_up_addresses() -> bool:
    return bool(_storages)


def with_addresses_on_cuda(computed: bool = False) -> list[Tensor]:
    """The bytes of each storage that a kernel could reach through a table of addresses."""
    # In torch 2.9 a storage's Python object may outlast its last owner.
    alive = [x for x in list(_storages.values()) if torch._C._storage_Use_Count(x._cdata)]
    found = [x for x in map(_C.as_bytes, alive) if x.is_cuda]
    return [x for x in found if _C.mode_of(x).computes == computed]


def _computed_address(storage: UntypedStorage) -> int:
    """That of the host memory with its values, so that Triton's interpreter can follow it."""
    if not _C.may_give_pointer():
        raise RuntimeError("data_ptr: native code cannot run on a virtual GPU")
    _made_up_address(storage)  # so that it is among `with_addresses_on_cuda`
    return _C.on_host(_C.as_bytes(storage)).data_ptr()


def storage_data_ptr(original: Function, self: UntypedStorage) -> int:
    device = _C.storage_device(self)
    if device is None:
        return original(self)
    if _C.is_computing():
        return _computed_address(self)
    if device.type == "cpu" and self.nbytes() > 0:
        with contextlib.suppress(UnknownValueError):
            return _C.address_of(self)
    return _made_up_address(self)


def data_ptr(original: Function, self: Tensor) -> int:
    if not _C.is_fake(self):
        return original(self)
    if self.numel() == 0:
        return 0
    storage = self.untyped_storage()
    # Native code may well read a CPU tensor, so its unknown values raise unless they are assumed.
    must_be_known = self.is_cpu and not _C.mode_of(self).assumes
    start = _C.address_of(storage) if must_be_known else storage.data_ptr()
    return start + int(self.storage_offset()) * self.element_size()


def _fill_pages_at(address: object) -> None:
    """The pointer may go to a system call next, which would not wait for the values."""
    if isinstance(address, int) and 0 < address < _MADE_UP:
        _C.fill_pages_at(address)


def _readable(pointer: Any, op: str) -> Any:
    """For a made-up address, a copy of the bytes from there on. ExecuTorch reads weights so."""
    address = pointer.value if isinstance(pointer, ctypes.c_void_p) else pointer
    _fill_pages_at(address)
    if not isinstance(address, int) or address >> 62 != 1:
        return pointer
    number, offset = divmod(address - _MADE_UP, 1 << _OFFSET_BITS)
    if (storage := _storages.get(number)) is None:
        return pointer
    real = real_bytes(storage, op)
    memory = ctypes.c_char * (storage.nbytes() - offset)
    return memory.from_buffer_copy(memory.from_address(real.data_ptr() + offset))


def cast(original: Function, obj: Any, typ: Any) -> Any:
    return original(obj if typ is ctypes.c_void_p else _readable(obj, "ctypes.cast"), typ)


def from_address(original: Function, cls: type, address: int) -> Any:
    _fill_pages_at(address)
    return original(cls, address)


def string_at(original: Function, ptr: Any, size: int = -1) -> bytes:
    return original(_readable(ptr, "ctypes.string_at"), size)


def copy_if_misaligned(original: Function, tensor: Tensor) -> Tensor:
    """An error in PyTorch's own would end the process. A GPU aligns the start of each storage."""
    if not _C.is_fake(tensor):
        return original(tensor)
    return tensor if tensor.storage_offset() * tensor.element_size() % 16 == 0 else tensor.clone()


def write_elements(original: Function, self: Tensor, *args: Any) -> Tensor:
    if _C.fakes_cpu() and not (_C.is_fake(self) or self.is_meta):
        refuse_real_write(f"Tensor.{original.__name__}")
    return original(self, *args)


def without_memory(answer: object) -> Function:
    """For a question about where a storage's memory lies, which would take its pointer."""

    def ask(original: Function, thing: Any) -> Any:
        return answer if _C.is_fake(thing) or is_fake_storage(thing) else original(thing)

    return ask
