"""Makes `torch.save` and safetensors write the real values of fake tensors."""

import contextlib
import os
import threading
from collections.abc import Callable
from typing import Any

from torch import UntypedStorage

from .. import _C
from .._core.containers import holds_fakes, tensors_in
from .._core.scopes import for_real
from .._patching.functions import Function
from .._tensors.storages import is_fake_storage, real_bytes
from .records import RecordWriter, whole_or_not_at_all


class _Current(threading.local):
    writer: "ZipWriter | None" = None


_current = _Current()


class ZipWriter(contextlib.ExitStack):
    """Wraps PyTorch's writer, which truncates its file before it looks at a tensor.

    The file is opened at the first record, when pickling has shown whether any tensor is fake.
    """

    def __init__(self, open_for_real: Callable[[Any], Any], target: Any) -> None:
        super().__init__()
        self._open_for_real = open_for_real
        self._target = target
        self._file: Any = None
        self.has_fakes = False

    def _opened(self) -> Any:
        if self._file is None:
            if self.has_fakes:
                self._target = self.enter_context(whole_or_not_at_all(self._target))
            self._file = self.enter_context(self._open_for_real(self._target))
            self.records = RecordWriter(self._file)
        return self._file

    def write_record(self, name: str, data: Any, size: int) -> None:
        file = self._opened()
        if is_fake_storage(data):
            self.records.write(name, data)
        else:
            file.write_record(name, data, size)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._opened(), name)


def save(original: Function, saved: object, writer: Any, *args: Any, **kwargs: Any) -> None:
    if not isinstance(writer, ZipWriter):
        return original(saved, writer, *args, **kwargs)
    outer, _current.writer = _current.writer, writer
    try:
        original(saved, writer, *args, **kwargs)
    finally:
        _current.writer = outer
    writer.records.finish("torch.save", tensors_in(saved))


def location_of(storage: Any) -> str | None:
    """The device that a checkpoint records for a fake storage."""
    if not is_fake_storage(storage):
        return None
    if _current.writer is not None:
        _current.writer.has_fakes = True
    return str(_C.storage_device(storage))


def storage_cpu(original: Function, self: UntypedStorage) -> UntypedStorage:
    if not is_fake_storage(self):
        return original(self)
    if _current.writer is not None:
        return self  # the writer converts it
    return _C.materialize(_C.as_bytes(self)).untyped_storage()


def write_file(original: Function, self: UntypedStorage, *args: Any) -> None:
    """The format from before zip files, which `pickle` still uses."""
    original(real_bytes(self, "pickling") if is_fake_storage(self) else self, *args)


def save_legacy_whole(original: Function, obj: object, f: Any, *args: Any, **kwargs: Any) -> None:
    legacy = not kwargs.get("_use_new_zipfile_serialization", True)
    at_risk = legacy and isinstance(f, str | os.PathLike)
    if not (at_risk and (_C.is_faking() or holds_fakes(obj))):
        return original(obj, f, *args, **kwargs)
    with whole_or_not_at_all(f) as draft:
        original(obj, draft, *args, **kwargs)


def deduplicate_initializers(original: Function, graph: Any, weights: Any, *args: Any) -> Any:
    """The older ONNX exporter compares the addresses of its weights, just before it writes them."""
    weights = {name: _C.materialize(x) if _C.is_fake(x) else x for name, x in weights.items()}
    with for_real():
        return original(graph, weights, *args)
