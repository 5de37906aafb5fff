"""Saves and loads exported programs whose weights are fake, as standard .pt2 archives."""

import contextlib
import copy
import json
import os
import threading
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from .. import _C
from .._core.scopes import for_real, resumed
from .._patching.functions import Function
from .loading import loaded_to
from .programs import replace_weights, weights_of
from .records import RecordWriter, placeholders_in, whole_or_not_at_all


class _Current(threading.local):
    records: RecordWriter | None = None


_current = _Current()


def _traced_weights(program: ExportedProgram) -> dict[str, Any]:
    """What each weight was when the program was traced."""
    placeholders = program.graph.find_nodes(op="placeholder")
    return {
        spec.target: node.meta.get("val")
        for spec, node in zip(program.graph_signature.input_specs, placeholders, strict=True)
        if spec.target is not None
    }


def _moved_again(program: ExportedProgram) -> dict[int, Tensor]:
    """A program shares its module's parameters, so `module.cpu()` takes them off the GPU."""
    traced = _traced_weights(program)
    moved = {}
    for name, weight in weights_of(program):
        was = traced.get(name)
        if isinstance(was, Tensor) and was.is_cuda and weight.is_cpu:
            with resumed(_C.default_mode()):
                fake = torch.empty_strided(
                    was.shape, was.stride(), dtype=was.dtype, device=was.device
                )
                moved[id(weight)] = fake.copy_(weight.detach())
    return moved


def _ready_to_save(program: ExportedProgram) -> ExportedProgram:
    ready = copy.copy(program)
    replace_weights(ready, _moved_again(program))
    for example in pytree.tree_leaves(program.example_inputs):
        if _C.is_fake(example) and _C.read(_C.as_bytes(example.untyped_storage())) is None:
            ready._example_inputs = None
    return ready


def _by_name(programs: Any) -> dict[str, ExportedProgram]:
    return {"model": programs} if isinstance(programs, ExportedProgram) else programs or {}


def package(original: Function, f: Any, **kwargs: Any) -> Any:
    given = _by_name(kwargs.get("exported_programs"))
    programs = {name: _ready_to_save(program) for name, program in given.items()}
    tensors = [(dict(weights_of(one)), one.example_inputs) for one in programs.values()]
    if not any(map(_C.is_fake, pytree.tree_leaves(tensors))):
        with for_real():
            return original(f, **{**kwargs, "exported_programs": programs or None})
    with whole_or_not_at_all(f) as draft:
        original(draft, **{**kwargs, "exported_programs": programs})
    if isinstance(f, str | os.PathLike):
        return os.fspath(f)
    f.seek(0)
    return f


def package_programs(original: Function, writer: Any, programs: Any, **kwargs: Any) -> None:
    records = _current.records = RecordWriter(writer.archive_file)
    try:
        original(writer, programs, **kwargs)
    finally:
        _current.records = None
    named = (item for program in _by_name(programs).values() for item in weights_of(program))
    records.finish("torch.export.save", named)


def _names_cuda(model: bytes) -> bool:
    found = False

    def visit(item: dict[str, Any]) -> None:
        nonlocal found
        found = found or item.get("type") == "cuda"

    json.loads(model, object_hook=visit)
    return found


def properties(original: Function, self: Any, tensor: Tensor) -> None:
    """PyTorch finds ties by these. `save_raw` finds those of fake tensors by their storages."""
    if not _C.is_fake(tensor):
        with for_real():
            original(self, tensor)


def save_raw(
    original: Function,
    items: dict[str, tuple[Tensor, Any]],
    model: str,
    writer: Any,
    config: dict[str, Any],
    folder: str,
    prefix: str,
    index: int,
) -> int:
    from torch._export.serde import schema, serialize

    real = {name: item for name, item in items.items() if not _C.is_fake(item[0])}
    with for_real():
        index = original(real, model, writer, config, folder, prefix, index)
    written: dict[tuple[int, torch.dtype], str] = {}
    for name, (tensor, _) in items.items():
        if name in real or _current.records is None:
            continue
        key = (tensor.untyped_storage()._cdata, tensor.dtype)
        if key not in written:
            written[key] = f"{prefix}{index}"
            index += 1
            _current.records.write(folder + written[key], tensor.untyped_storage())
        config[name] = schema.PayloadMeta(
            path_name=written[key],
            is_param=isinstance(tensor, nn.Parameter),
            use_pickle=False,
            tensor_meta=serialize.serialize_tensor_meta(tensor),
        )
    return index


def raw_bytes(original: Function, value: Tensor) -> Any:
    """Torch 2.9 lacks what `save_raw` replaces. It gets the storage, which `write_bytes` takes."""
    return value.untyped_storage() if _C.is_fake(value) and _current.records else original(value)


def write_bytes(original: Function, self: Any, name: str, data: Any) -> None:
    if isinstance(data, torch.UntypedStorage) and _current.records:
        return _current.records.write(name, data)
    return original(self, name, data)


def load_programs(original: Function, reader: Any, names: list[str], *args: Any, **kw: Any) -> Any:
    from torch.export.pt2_archive.constants import MODELS_DIR

    placeholders_in(reader.archive_file, "torch.export.load")  # refuses them outside a mode
    models = (reader.read_bytes(name) for name in names if name.startswith(MODELS_DIR))
    needs_mode = _C.is_installed() and not (_C.is_faking() or _C.has_working_gpu())
    resumes = needs_mode and any(map(_names_cuda, models))
    with resumed(_C.default_mode()) if resumes else contextlib.nullcontext():
        return original(reader, names, *args, **kw)


def _size_of_record(file: Any, record: str) -> int:
    """Before torch 2.13, only reading it tells."""
    has_sizes = hasattr(file, "get_record_size")
    return file.get_record_size(record) if has_sizes else len(file.get_record(record))


def load_raw(original: Function, reader: Any, config: Any, folder: str) -> Any:
    from torch._export.serde import serialize

    if not _C.is_faking():
        return original(reader, config, folder)
    missing = placeholders_in(reader.archive_file, "torch.export.load")
    raw = {one.path_name: one.tensor_meta for one in config.config.values() if not one.use_pickle}
    flat = {}
    for name, meta in raw.items():
        record = folder + name
        if record in missing:
            storage = torch.UntypedStorage(missing[record], device="meta")
        else:
            size = _size_of_record(reader.archive_file, record)
            read = reader.archive_file.get_storage_from_record(record, size, torch.uint8)
            storage = read.untyped_storage()
        fake = loaded_to(storage, serialize.deserialize_device(meta.device))
        tensor = _C.as_bytes(fake).new_empty(0, dtype=serialize.deserialize_scalar_type(meta.dtype))
        flat[name] = tensor.set_(fake).requires_grad_(meta.requires_grad)
    return flat
