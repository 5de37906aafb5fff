"""Lets a script save and load as it would, with placeholders for large or unknown weights."""

import contextlib
import errno
import inspect
import io
import os
import shutil
from typing import Any

import torch

from .._core.errors import UnknownValueError
from .._patching.functions import Function
from .._serialization.records import RecordWriter
from . import journal
from .substitutes import note


def noting(parameter: str, action: str) -> Function:
    """A handler that enters in the journal the path that a function saves to."""

    def handler(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        path = inspect.signature(original).bind(*args, **kwargs).arguments.get(parameter)
        if journal.is_path(path):
            journal.note("saved", path, action)
        return original(*args, **kwargs)

    return handler


def torch_save(original: Function, obj: object, f: Any, *args: Any, **kwargs: Any) -> None:
    if not isinstance(obj, torch.storage.TypedStorage | torch.UntypedStorage):  # as for pickle
        kwargs.pop("_use_new_zipfile_serialization", None)  # only the new format has placeholders
    before = RecordWriter.files_with_placeholders
    noting("f", "torch.save")(original, obj, f, *args, **kwargs)
    is_plain = journal.is_path(f) or type(f) is io.BufferedWriter
    if RecordWriter.files_with_placeholders > before and not is_plain:
        journal.post("placeholders in a stream", b"")


def jit_save(original: Function, m: Any, f: Any, *args: Any, **kwargs: Any) -> None:
    """TorchScript's format has no placeholders."""
    try:
        noting("f", "torch.jit.save")(original, m, f, *args, **kwargs)
    except (UnknownValueError, RuntimeError) as error:
        if "unknown" not in str(error):
            raise
        if journal.is_path(f):
            journal.note("not saved", f)
        note("torch.jit.save wrote nothing, since the weights are unknown")


def rename(original: Function, src: Any, dst: Any, **folders: Any) -> None:
    """An overlay renames no folder from before the run, and nothing into another overlay."""
    try:
        return original(src, dst, **folders)
    except OSError as error:
        if error.errno != errno.EXDEV or any(folders.values()):
            raise
    if os.path.islink(src) or not os.path.isdir(src):
        with contextlib.suppress(FileNotFoundError):
            os.remove(dst)
        shutil.copy2(src, dst, follow_symlinks=False)
        return os.remove(src)
    with contextlib.suppress(FileNotFoundError):
        os.rmdir(dst)
    shutil.copytree(src, dst, symlinks=True)
    shutil.rmtree(src)
