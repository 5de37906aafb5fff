"""Makes safetensors write the real values of fake tensors, one tensor at a time.

Under the command, a large or unknown tensor is left out, and the file's metadata describes it.
"""

import ctypes
import json
from pathlib import Path
from typing import Any

import torch

from .. import _C
from .._core.scopes import for_real
from .._patching.functions import Function
from .records import LEFT_OUT, RecordWriter, whole_or_not_at_all


def _values(name: str, tensor: torch.Tensor) -> torch.Tensor:
    return _C.values_to_save("safetensors", name, tensor) if _C.is_fake(tensor) else tensor


def _has_fakes(tensors: Any) -> bool:
    return isinstance(tensors, dict) and any(map(_C.is_fake, tensors.values()))


def with_real_values(original: Function, tensors: Any, *args: Any, **kwargs: Any) -> Any:
    if _has_fakes(tensors):
        tensors = {name: _values(name, tensor) for name, tensor in tensors.items()}
    with for_real():
        return original(tensors, *args, **kwargs)


def _is_left_out(fake: torch.Tensor) -> bool:
    if not RecordWriter.leaves_out or _C.is_host_data(fake):
        return False
    if RecordWriter.largest_written == RecordWriter.NO_LIMIT:
        return not _C.has_values(fake)
    return fake.nbytes > RecordWriter.largest_written or _C.read(fake) is None


def save_file(original: Function, tensors: Any, filename: Any, **options: Any) -> None:
    """The library lays the file out from untouched memory, and the values then go in its place."""
    if not _has_fakes(tensors):
        return with_real_values(original, tensors, filename, **options)
    from safetensors.torch import _find_shared_tensors

    fakes = {name: x for name, x in tensors.items() if _C.is_fake(x)}
    on_gpu = {name: x for name, x in fakes.items() if x.is_cuda}
    is_refused = not all(x.is_contiguous() for x in fakes.values())
    if is_refused or any(len(names) > 1 for names in _find_shared_tensors(on_gpu)):
        return with_real_values(original, tensors, filename, **options)  # raises, as for real
    left_out = {name: list(x.shape) for name, x in fakes.items() if _is_left_out(x)}
    if left_out:
        options["metadata"] = (options.get("metadata") or {}) | {LEFT_OUT: json.dumps(left_out)}
    for name, fake in fakes.items():
        if name not in left_out and not _C.has_values(fake):
            _values(name, fake)  # raises before any work is done
    with for_real(), whole_or_not_at_all(filename) as draft:
        blanks = {
            name: torch.empty(0 if name in left_out else x.shape, dtype=x.dtype, device="cpu")
            for name, x in fakes.items()
        }
        original(tensors | blanks, draft, **options)
        with Path(draft).open("r+b") as file:
            header = file.read(int.from_bytes(file.read(8), "little"))
            places = json.loads(header)
            for name in (name for name in fakes if name not in left_out and fakes[name].numel()):
                file.seek(8 + len(header) + places[name]["data_offsets"][0])
                values = _values(name, fakes[name]).detach().resolve_conj().resolve_neg()
                file.write((ctypes.c_char * values.nbytes).from_address(values.data_ptr()))
                del values
                _C.release_mapped_pages(fakes[name])


class _Slice:
    def __init__(self, tensor: torch.Tensor, dtype: str) -> None:
        self._tensor = tensor
        self._dtype = dtype

    def get_shape(self) -> list[int]:
        return list(self._tensor.shape)

    def get_dtype(self) -> str:
        return self._dtype

    def __getitem__(self, index: Any) -> torch.Tensor:
        return self._tensor[index]


class _FileWithPlaceholders:
    def __init__(self, file: Any) -> None:
        self._file = file
        self._shapes = json.loads(file.metadata()[LEFT_OUT])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def __enter__(self) -> "_FileWithPlaceholders":
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.__exit__(*exception)

    def get_tensor(self, name: str) -> torch.Tensor:
        tensor = self._file.get_tensor(name)
        return tensor.new_empty(self._shapes[name]) if name in self._shapes else tensor

    def get_tensors(self) -> dict[str, torch.Tensor]:
        return {name: self.get_tensor(name) for name in self._file.offset_keys()}

    def get_slice(self, name: str) -> Any:
        part = self._file.get_slice(name)
        return _Slice(self.get_tensor(name), part.get_dtype()) if name in self._shapes else part


def safe_open(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    file = original(*args, **kwargs)
    return _FileWithPlaceholders(file) if LEFT_OUT in (file.metadata() or {}) else file
