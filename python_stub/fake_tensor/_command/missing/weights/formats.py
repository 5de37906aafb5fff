"""Makes placeholder files: checkpoints of a few kilobytes with names, shapes and dtypes only.

They are in the formats that the command itself saves unknown tensors in. So they load as unknown
values, a reader that does not know them finds no values at all, and `--keep` refuses them.
"""

import io
import json
import zipfile
from pathlib import Path
from typing import IO, Any

from .... import _C
from ...._serialization.records import LEFT_OUT

Header = dict[str, Any]
"""As in a safetensors file: each tensor's "dtype" and "shape", by its name."""

_POINTER = b"version https://git-lfs.github.com/spec/"
_LONGEST_HEADER = 100_000_000  # the limit of safetensors

WITHOUT_SHAPES = _POINTER + b'v1\n"%s": --no-weights did not download this\n' % LEFT_OUT.encode()
"""The content of a file whose shapes are unknown. It is a pointer, as Git LFS leaves one."""


def is_pointer(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_POINTER)) == _POINTER


def read_header(file: IO[bytes]) -> Header:
    """Raises `ValueError` unless the file starts as a safetensors file does."""
    size = int.from_bytes(file.read(8), "little")
    header = json.loads(file.read(size)) if size <= _LONGEST_HEADER else None
    if not isinstance(header, dict):
        raise ValueError("no header of safetensors")
    return header


def data_bytes(header: Header) -> int:
    ends = (x["data_offsets"][1] for name, x in header.items() if name != "__metadata__")
    return max(ends, default=0)


def safetensors_file(header: Header) -> bytes:
    tensors = {name: x for name, x in header.items() if name != "__metadata__"}
    shapes = json.dumps({name: x["shape"] for name, x in tensors.items()})
    blanks = {name: x | {"shape": [0], "data_offsets": [0, 0]} for name, x in tensors.items()}
    metadata = (header.get("__metadata__") or {"format": "pt"}) | {LEFT_OUT: shapes}
    text = json.dumps(blanks | {"__metadata__": metadata}).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def torch_file(source: IO[bytes]) -> bytes:
    """Reads all of an archive of `torch.save` but its storages. Raises `ValueError` for others."""
    if not zipfile.is_zipfile(source):
        raise ValueError("no archive of torch.save")
    result, left_out = io.BytesIO(), {}
    with zipfile.ZipFile(source) as archive, zipfile.ZipFile(result, "w") as copy:
        top = next(iter(archive.namelist()), "").partition("/")[0]
        if f"{top}/data.pkl" not in archive.namelist():
            raise ValueError("no archive of torch.save")
        for entry in archive.infolist():
            record = entry.filename.partition("/")[2]
            if record.startswith(("data/", "constants/")):
                left_out[record] = entry.file_size
            elif record != ".format_version":  # which promises where the storages lie
                copy.writestr(entry.filename, archive.read(entry))
        if left_out:
            listing = json.dumps({"version": 1, "records": left_out})
            copy.writestr(f"{top}/{_C.Placeholders.RECORD}", listing)
    return result.getvalue()
