"""Writing files whole or not at all, and the record that lists a file's unknown tensors."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator
from typing import Any

import torch

from .. import _C

LEFT_OUT = "fake_tensor_unknown"
"""The key in the metadata of a safetensors file with placeholders."""


@contextlib.contextmanager
def whole_or_not_at_all(target: Any) -> Iterator[str]:
    """Gives a path to write to, whose content goes to `target` (a path or a stream) on success."""
    is_path = isinstance(target, str | os.PathLike)
    # A stream needs only the draft, which for a device lies among the temporary files.
    with contextlib.closing(_C.WholeFile(os.fsencode(target if is_path else os.devnull))) as file:
        yield os.fsdecode(file.draft())
        if is_path:
            return file.commit()
        with open(file.draft(), "rb") as draft:
            shutil.copyfileobj(draft, target)
        target.flush()


class RecordWriter:
    """Writes fake storages to one of PyTorch's zip files, converting one at a time."""

    NO_LIMIT = sys.maxsize
    largest_written = NO_LIMIT
    """The bytes above which even a known storage becomes a placeholder. The command lowers it."""
    leaves_out = False
    """Whether safetensors' files get placeholders too, as they do under the command."""
    files_with_placeholders = 0

    def __init__(self, zip_file: Any) -> None:
        self._zip_file = zip_file
        self._placeholders = _C.Placeholders()

    def write(self, record: str, storage: torch.UntypedStorage) -> None:
        fake = _C.as_bytes(storage)
        values = self._placeholders.values_to_write(record, fake, self.largest_written)
        if values is not None:
            self._zip_file.write_record(record, values.untyped_storage(), storage.nbytes())
        _C.release_mapped_pages(fake)

    def finish(self, op: str, named: Iterator[tuple[str, torch.Tensor]]) -> None:
        """Raises if some storage is missing, naming those of `named` that use one."""
        if text := self._placeholders.finish(op, named):
            RecordWriter.files_with_placeholders += 1
            self._zip_file.write_record(_C.Placeholders.RECORD, text, len(text))


def placeholders_in(zip_file: Any, op: str) -> dict[str, int]:
    """The bytes that each left-out record would have had."""
    if not zip_file.has_record(_C.Placeholders.RECORD):
        return {}
    return _C.Placeholders.parse(zip_file.get_record(_C.Placeholders.RECORD), op)
