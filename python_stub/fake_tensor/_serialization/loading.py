"""Makes `torch.load` give fake tensors inside a mode, which refer to the bytes that it read."""

from typing import Any

import torch
from torch import UntypedStorage

from .. import _C
from .._patching.functions import Function
from .._tensors.storages import is_fake_storage
from .records import placeholders_in
from .saving import location_of


def loaded_to(storage: UntypedStorage, device: torch.device) -> UntypedStorage:
    """A fake storage that refers to these bytes. Those of a meta storage are unknown."""
    fake = _C.mirror(storage, device)
    if device.type == "cuda":
        # The ledger of transfers sees only operators.
        source = _C.mirror(storage, _C.storage_device(storage) or torch.device("cpu"))
        _C.as_bytes(fake).copy_(_C.as_bytes(source))
    return fake


def _moved(storage: UntypedStorage, gpu: torch.device) -> UntypedStorage:
    return storage if _C.storage_device(storage) == gpu else loaded_to(storage, gpu)


def _restore(storage: Any, location: str) -> UntypedStorage | None:
    """For a GPU, PyTorch checks the index and calls `to`. A real CPU storage needs nothing."""
    needs_mirror = location == "cpu" and storage.device.type == "meta" and _C.is_faking()
    return loaded_to(storage, torch.device("cpu")) if needs_mirror else None


def register_package(serialization: Any) -> None:
    serialization.register_package(1, location_of, _restore)


def storage_cuda(
    original: Function, self: UntypedStorage, device: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """As in `map_location=lambda storage, _: storage.cuda(1)`."""
    if not _C.is_faking():
        return original(self, device, *args, **kwargs)
    return _moved(self, torch.device("cuda" if device is None else device))


def storage_to(original: Function, self: UntypedStorage, **kwargs: Any) -> Any:
    device = torch.device(kwargs["device"])
    to_the_machine = _C.is_faking() and device.type == "cuda"
    return _moved(self, device) if to_the_machine else original(self, **kwargs)


def set_from_file(original: Function, self: UntypedStorage, *args: Any) -> Any:
    """The format from before zip files fills its storages last."""
    if not is_fake_storage(self):
        return original(self, *args)
    _C.refer_to(_C.as_bytes(self), original(UntypedStorage(self.nbytes()), *args))
    return self


def rebuild_quantized(
    original: Function,
    storage: Any,
    offset: int,
    size: Any,
    stride: Any,
    quantizer: Any,
    *args: Any,
) -> torch.Tensor:
    """PyTorch would make the tensor on its storage's device, which says meta."""
    if not is_fake_storage(storage._untyped_storage):
        return original(storage, offset, size, stride, quantizer, *args)
    dtype = {torch.qint8: torch.int8, torch.quint8: torch.uint8, torch.qint32: torch.int32}[
        storage.dtype
    ]
    integers = _C.as_bytes(storage._untyped_storage).view(dtype).as_strided(size, stride, offset)
    if quantizer[0] == torch.per_tensor_affine:
        return torch._make_per_tensor_quantized_tensor(integers, *quantizer[1:])
    return torch._make_per_channel_quantized_tensor(integers, *quantizer[1:])


def _placeholder(size: int) -> UntypedStorage:
    """The storage is on the CPU, as is all that a `map_location` gets."""
    return _C.mirror(UntypedStorage(size, device="meta"), torch.device("cpu"))


class _ReaderWithPlaceholders:
    """Wraps PyTorch's reader and its mapping of the file, giving fake storages for placeholders."""

    def __init__(self, reader: Any, mapped: UntypedStorage | None, missing: dict[str, int]) -> None:
        self._reader = reader
        self._mapped = mapped
        self._missing = missing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reader, name)

    def get_storage_from_record(self, record: str, size: int, *args: Any) -> torch.Tensor:
        if record in self._missing:
            return _C.as_bytes(_placeholder(size))
        return self._reader.get_storage_from_record(record, size, *args)

    def get_record_offset(self, record: str) -> int:
        return -1 if record in self._missing else self._reader.get_record_offset(record)

    def __getitem__(self, span: slice) -> UntypedStorage:
        if self._mapped is None or span.start < 0:
            return _placeholder(span.stop - span.start)
        return self._mapped[span]


def load(original: Function, reader: Any, *args: Any, **kwargs: Any) -> Any:
    if missing := placeholders_in(reader, "torch.load"):
        mapped = kwargs.get("overall_storage")
        reader = _ReaderWithPlaceholders(reader, mapped, missing)
        kwargs["overall_storage"] = None if mapped is None else reader
    return original(reader, *args, **kwargs)
