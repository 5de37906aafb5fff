"""Saves and loads exported programs whose weights are fake, as standard .pt2 archives."""

import contextlib
import copy
import json
import os
import threading
from collections.abc import Callable, Iterator
from typing import IO, Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from . import _C
from ._errors import UnsupportedOperatorError
from ._files import RecordWriter, placeholders_in, whole_or_not_at_all
from ._mode import for_real, lent, suspended
from ._patching import around, when_imported


class _Current(threading.local):
    records: RecordWriter | None = None


_current = _Current()


def _weights_of(program: ExportedProgram) -> Iterator[tuple[str, Tensor]]:
    for name, value in (*program.state_dict.items(), *program.constants.items()):
        if isinstance(value, Tensor):
            yield name, value


def _traced_weights(program: ExportedProgram) -> dict[str, Any]:
    """What each weight was when the program was traced."""
    placeholders = program.graph.find_nodes(op="placeholder")
    return {
        spec.target: node.meta.get("val")
        for spec, node in zip(program.graph_signature.input_specs, placeholders, strict=True)
        if spec.target is not None
    }


def _moved_again(program: ExportedProgram) -> dict[int, Tensor]:
    """A program shares its module's parameters, so restoring the module takes them off the GPU."""
    traced = _traced_weights(program)
    moved = {}
    for name, weight in _weights_of(program):
        was = traced.get(name)
        if isinstance(was, Tensor) and was.is_cuda and weight.is_cpu and not _C.is_fake(weight):
            with lent(_C.default_mode()):
                fake = torch.empty_strided(
                    was.shape, was.stride(), dtype=was.dtype, device=was.device
                )
                fake.copy_(weight.detach())
            is_parameter = isinstance(weight, nn.Parameter)
            moved[id(weight)] = nn.Parameter(fake, weight.requires_grad) if is_parameter else fake
    return moved


def _ready_to_save(program: ExportedProgram) -> ExportedProgram:
    moved = _moved_again(program)
    ready = copy.copy(program)
    ready._state_dict = {name: moved.get(id(w), w) for name, w in program.state_dict.items()}
    ready._constants = {name: moved.get(id(w), w) for name, w in program.constants.items()}
    for example in pytree.tree_leaves(program.example_inputs):
        if _C.is_fake(example) and _C.read(_C.as_bytes(example.untyped_storage()))[0] is None:
            ready._example_inputs = None
    return ready


def _by_name(programs: Any) -> dict[str, ExportedProgram]:
    return {"model": programs} if isinstance(programs, ExportedProgram) else programs or {}


def _package(original: Callable[..., Any], f: Any, **kwargs: Any) -> Any:
    if not _C.is_installed():
        return original(f, **kwargs)
    given = _by_name(kwargs.get("exported_programs"))
    programs = {name: _ready_to_save(program) for name, program in given.items()}
    tensors = [(dict(_weights_of(one)), one.example_inputs) for one in programs.values()]
    if not any(map(_C.is_fake, pytree.tree_leaves(tensors))):
        with for_real():
            return original(f, **{**kwargs, "exported_programs": programs or None})
    with whole_or_not_at_all(f) as draft:
        original(draft, **{**kwargs, "exported_programs": programs})
    if isinstance(f, str | os.PathLike):
        return os.fspath(f)
    f.seek(0)
    return f


def _package_programs(
    original: Callable[..., None], writer: Any, programs: Any, **kwargs: Any
) -> None:
    records = _current.records = RecordWriter(writer.archive_file)
    try:
        original(writer, programs, **kwargs)
    finally:
        _current.records = None
    named = (item for program in _by_name(programs).values() for item in _weights_of(program))
    records.finish("torch.export.save", named)


def _names_cuda(model: bytes) -> bool:
    found = False

    def visit(item: dict[str, Any]) -> None:
        nonlocal found
        found = found or item.get("type") == "cuda"

    json.loads(model, object_hook=visit)
    return found


@when_imported("torch.export.pt2_archive._package")
def _adapt(package: Any) -> None:
    around(package, "package_pt2")(_package)
    around(package, "_package_exported_programs")(_package_programs)

    @around(package, "TensorProperties")
    def _properties(original: Callable[..., Any], tensor: Tensor) -> Any:
        with for_real():
            return None if _C.is_fake(tensor) else original(tensor)

    @around(package, "_save_raw_tensors")
    def _save_raw(
        original: Callable[..., int],
        items: dict[str, tuple[Tensor, Any]],
        model: str,
        writer: Any,
        config: dict[str, Any],
        folder: str,
        prefix: str,
        index: int,
    ) -> int:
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
            config[name] = package.schema.PayloadMeta(
                path_name=written[key],
                is_param=isinstance(tensor, nn.Parameter),
                use_pickle=False,
                tensor_meta=package.serialize_tensor_meta(tensor),
            )
        return index

    @around(package, "_load_exported_programs")
    def _load_programs(
        original: Callable[..., Any], reader: Any, names: list[str], *args: Any
    ) -> Any:
        placeholders_in(reader.archive_file, "torch.export.load")
        models = (reader.read_bytes(name) for name in names if name.startswith(package.MODELS_DIR))
        needs_mode = _C.is_installed() and not (_C.is_faking() or _C.has_working_gpu())
        borrows = needs_mode and any(map(_names_cuda, models))
        with lent(_C.default_mode()) if borrows else contextlib.nullcontext():
            return original(reader, names, *args)

    @around(package, "_build_file_map")
    def _load_raw(original: Callable[..., Any], reader: Any, config: Any, folder: str) -> Any:
        if not _C.is_faking():
            return original(reader, config, folder)
        missing = placeholders_in(reader.archive_file, "torch.export.load")
        raw = {
            one.path_name: one.tensor_meta for one in config.config.values() if not one.use_pickle
        }
        flat = {}
        for name, meta in raw.items():
            record = folder + name
            if record in missing:
                storage = torch.UntypedStorage(missing[record], device="meta")
            else:
                size = reader.archive_file.get_record_size(record)
                read = reader.archive_file.get_storage_from_record(record, size, torch.uint8)
                storage = read.untyped_storage()
            fake = _C.as_bytes(_C.mirror(storage, package.deserialize_device(meta.device)))
            tensor = fake.new_empty(0, dtype=package.deserialize_scalar_type(meta.dtype))
            flat[name] = tensor.set_(fake.untyped_storage()).requires_grad_(meta.requires_grad)
        return flat


def _on_cpu(argument: Any) -> Any:
    return (
        torch.device("cpu")
        if isinstance(argument, torch.device) and argument.type == "cuda"
        else argument
    )


def _rewrite_for_cpu(node: torch.fx.Node) -> None:
    node.args, node.kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), _on_cpu)
    if node.target is torch.ops.higher_order.wrap_with_autocast and node.args[0] == "cuda":
        node.args = ("cpu", *node.args[1:])
    # Tracing leaves out a `contiguous()` that CUDA's strides made needless, and the CPU's may not.
    if node.target is torch.ops.aten.view.default:
        node.target = torch.ops.aten.reshape.default
    op = node.target
    if isinstance(op, torch._ops.OpOverload) and torch._C._dispatch_has_kernel(op.name()):
        if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), "CPU"):
            raise UnsupportedOperatorError(
                f"load_on_cpu: {op.name()} runs only on CUDA. Save the program before "
                "run_decompositions, or run it inside a FakeTensorMode."
            )


def load_on_cpu(path: str | os.PathLike[str] | IO[bytes]) -> ExportedProgram:
    """Loads a CUDA archive as a program that really runs on the CPU, to check what CI exported.

    Raises `UnsupportedOperatorError` if the program has an operator that only CUDA has.
    """
    from torch.export.passes import move_to_device_pass
    from torch.export.pt2_archive._package import load_pt2

    with suspended():
        with lent(_C.default_mode()):
            program = load_pt2(path).exported_programs["model"]
        for module in program.graph_module.modules():
            if isinstance(module, torch.fx.GraphModule):
                for node in module.graph.nodes:
                    _rewrite_for_cpu(node)
                module.recompile()
        examples = [
            ("an example input", leaf) for leaf in pytree.tree_leaves(program.example_inputs)
        ]
        _C.materialize_all(
            [*_weights_of(program), *(one for one in examples if _C.is_fake(one[1]))]
        )
        return move_to_device_pass(program, "cpu")
