"""Keeps a script that the command runs from writing, replacing or deleting a real checkpoint.

What it writes goes to a scratch file, where the script finds it again. So saving a draft, renaming
that and loading the result all go as it expects.
"""

import atexit
import contextlib
import os
import shutil
import zipfile
from concurrent.futures import Future
from typing import Any

import torch

from .._files.records import RecordWriter
from .._patches.functions import Function
from .scratch_files import ScratchFiles, is_path, real_open, real_stat

_LARGEST_TENSOR_KEPT = 2**20
files: ScratchFiles


def _copy(source: Any, target: str) -> None:
    with real_open(source, "rb") as old, real_open(target, "wb") as new:
        shutil.copyfileobj(old, new)


def open_file(original: Function, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    if is_path(file) and not set(mode) <= set("rbt"):
        truncates = "w" in mode and files.predates_run(file)
        if ("b" in mode and (truncates or files.is_checkpoint(file))) or files.is_companion(file):
            keeps_content = "w" not in mode and not files.has(file) and os.path.exists(file)
            scratch = files.for_writing(file, "open")
            if keeps_content:
                _copy(file, scratch)
        else:
            files.note_written(file)
    return original(files.for_reading(file), mode, *args, **kwargs)


def rename(original: Function, src: Any, dst: Any, **folders: Any) -> None:
    if not folders and os.path.isdir(src):
        original(src, dst)
        return files.follow_folder(src, dst)
    if folders or not (any(map(files.is_checkpoint, (src, dst))) or files.is_companion(dst)):
        return original(src, dst, **folders)
    source = files.for_reading(src)
    real_stat(source)  # a missing one fails before anything is listed
    target = files.for_writing(dst, "rename")
    if source != target:
        _copy(source, target)
        if not files.predates_run(source):
            os.remove(source)


def remove(original: Function, path: Any, *, dir_fd: int | None = None) -> None:
    if dir_fd is not None:
        return original(path, dir_fd=dir_fd)
    target = files.for_reading(path)
    if files.is_real_checkpoint(target) or files.is_companion(target):
        files.skip(path, "remove")
    else:
        original(target)


def remove_tree(original: Function, path: Any, *args: Any, **kwargs: Any) -> None:
    inside = (os.path.join(top, name) for top, _, names in os.walk(path) for name in names)
    if any(files.is_real_checkpoint(file) for file in inside):
        files.skip(path, "remove")
    else:
        original(path, *args, **kwargs)
        files.follow_folder(path, None)


def list_folder(original: Function, path: Any = ".") -> list[Any]:
    names = original(path)
    if is_path(path) and isinstance(os.fspath(path), str):
        names += [name for name in files.inside(path) if name not in names]
    return names


class _Entries(contextlib.AbstractContextManager["_Entries"]):
    """What `os.scandir` gives, for a list."""

    def __init__(self, entries: list[Any]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> "_Entries":
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def close(self, *_exception: object) -> None:
        pass

    __exit__ = close


def scan(original: Function, path: Any = ".") -> Any:
    scratch = files.inside(path) if is_path(path) and isinstance(os.fspath(path), str) else {}
    if not scratch:
        return original(path)
    # A scratch file has the name of its file, and a folder to itself.
    own = [entry for file in scratch.values() for entry in original(os.path.dirname(file))]
    return _Entries([entry for entry in original(path) if entry.name not in scratch] + own)


def torch_save(original: Function, obj: object, f: Any, *args: Any, **kwargs: Any) -> None:
    kwargs.pop("_use_new_zipfile_serialization", None)  # only the new format has placeholders
    name: Any = None if is_path(f) else getattr(f, "name", None)
    if is_path(name) and not files.is_scratch(name) and os.path.isfile(name) and not f.readable():
        f = name  # a new file, which did not look like a checkpoint when it was opened
    original(obj, files.for_writing(f, "torch.save"), *args, **kwargs)


def _redirect(position: int, keyword: str, to: Function) -> Function:
    """A handler that passes one argument through `to`."""

    def redirected(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        if keyword in kwargs:
            kwargs[keyword] = to(kwargs[keyword])
        elif position < len(args):
            args = (*args[:position], to(args[position]), *args[position + 1 :])
        return original(*args, **kwargs)

    return redirected


def reading(keyword: str) -> Function:
    """A handler for a function whose first argument is a path that it reads."""
    return _redirect(0, keyword, lambda path: files.for_reading(path))


export_save = _redirect(1, "f", lambda path: files.for_writing(path, "torch.export.save"))


def save_file(_original: Function, tensors: Any, filename: Any, **_: Any) -> None:
    """The format of safetensors has no placeholders, so the scratch file is in PyTorch's."""
    torch.save(tensors, files.for_writing(filename, "save_file"))


def load_file(original: Function, filename: Any, device: Any = "cpu", **kwargs: Any) -> Any:
    path = files.for_reading(filename)
    if not (files.is_scratch(path) and zipfile.is_zipfile(path)):
        return original(path, device, **kwargs)
    with real_open(path, "rb") as file:
        return torch.load(file, torch.device(device), weights_only=True)


def save_pretrained(_original: Function, _model: Any, save_directory: Any, **_: Any) -> None:
    os.makedirs(save_directory, exist_ok=True)  # scripts go on to put more there
    files.skip(save_directory, "save_pretrained")


def distributed_save(_original: Function, *_: Any, **kwargs: Any) -> None:
    folder = kwargs.get("checkpoint_id") or getattr(kwargs.get("storage_writer"), "path", None)
    files.skip(folder, "torch.distributed.checkpoint.save")


def distributed_async_save(original: Function, *args: Any, **kwargs: Any) -> Future[None]:
    distributed_save(original, *args, **kwargs)
    done: Future[None] = Future()
    done.set_result(None)
    return done


def jit_save(_original: Function, m: Any, f: Any, *_: Any, **__: Any) -> None:
    files.skip(f, "torch.jit.save")


def update_glob(glob: Any) -> None:
    for name in ("scandir", "lstat"):
        setattr(glob._StringGlobber, name, staticmethod(getattr(os, name)))


def protect_checkpoints() -> dict[str, str]:
    """Makes the scratch folder. Gives a live view of the paths that were left alone."""
    global files
    files = ScratchFiles()
    RecordWriter.largest_written = _LARGEST_TENSOR_KEPT
    process = os.getpid()

    @atexit.register
    def clean_up() -> None:
        if os.getpid() == process:
            shutil.rmtree(files.folder, ignore_errors=True)

    return files.skipped
