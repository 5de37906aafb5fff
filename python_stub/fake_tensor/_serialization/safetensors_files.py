"""Makes safetensors write the real values of fake tensors, one tensor at a time.

Under the command, a large or unknown tensor is left out, and the file's metadata describes it.
"""

import ctypes
import json
import math
from pathlib import Path
from typing import Any

import torch

from .. import _C
from .._core.errors import UnknownValueError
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


def _placeholder(blank: Any, shape: list[int]) -> torch.Tensor:
    """A CPU tensor of unknown values. `blank` is the empty one that the file has in its place."""
    if not isinstance(blank, torch.Tensor):
        raise UnknownValueError('safetensors: only framework="pt" can load placeholders.')
    unknown = torch.UntypedStorage(math.prod(shape) * blank.itemsize, device="meta")
    storage = _C.mirror(unknown, torch.device("cpu"))
    return torch.empty(0, dtype=blank.dtype, device="cpu").set_(storage).view(shape).detach()


class _Slice:
    def __init__(self, file: Any, name: str, shape: list[int]) -> None:
        self._blank = file.get_tensor(name)
        self._dtype = file.get_slice(name).get_dtype()
        self._shape = shape

    def get_shape(self) -> list[int]:
        return list(self._shape)

    def get_dtype(self) -> str:
        return self._dtype

    def __getitem__(self, index: Any) -> torch.Tensor:
        return _placeholder(self._blank, self._shape)[index].to(self._blank.device)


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
        if name not in self._shapes:
            return tensor
        return _placeholder(tensor, self._shapes[name]).to(tensor.device)

    def get_tensors(self) -> dict[str, torch.Tensor]:
        return {name: self.get_tensor(name) for name in self._file.offset_keys()}

    def get_slice(self, name: str) -> Any:
        if name not in self._shapes:
            return self._file.get_slice(name)
        return _Slice(self._file, name, self._shapes[name])


def safe_open(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    file = original(*args, **kwargs)
    return _FileWithPlaceholders(file) if LEFT_OUT in (file.metadata() or {}) else file


def load(original: Function, data: bytes) -> dict[str, torch.Tensor]:
    """For `safetensors.torch.load`, which takes the bytes of a file."""
    tensors = original(data)
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    shapes = json.loads((header.get("__metadata__") or {}).get(LEFT_OUT, "{}"))
    return tensors | {name: _placeholder(tensors[name], shape) for name, shape in shapes.items()}
