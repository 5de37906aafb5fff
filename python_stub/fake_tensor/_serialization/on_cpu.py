"""Turns an archive that was exported for CUDA into a program that runs on the CPU."""

import contextlib
import operator
import os
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from .. import _C
from .._core.errors import UnsupportedOperatorError
from .._core.scopes import resumed, suspended
from .programs import weights_of


def _on_cpu(argument: Any) -> Any:
    return (
        torch.device("cpu")
        if isinstance(argument, torch.device) and argument.type == "cuda"
        else argument
    )


def _count_in_floats(histc: torch.fx.Node) -> None:
    """Only CUDA's `histc` takes integers. Mixtures of experts count their tokens with it."""
    graph, cast, value = histc.graph, torch.ops.aten._to_copy.default, histc.meta["val"]
    [source] = histc.all_input_nodes
    with graph.inserting_before(histc):
        floats = graph.call_function(cast, (source,), {"dtype": torch.double})
        counts = graph.call_function(torch.ops.aten.histc.default, histc.args, histc.kwargs)
    counts.replace_input_with(source, floats)
    floats.meta["val"], counts.meta["val"] = source.meta["val"].double(), value.double()
    histc.target, histc.args, histc.kwargs = cast, (counts,), {"dtype": value.dtype}


def _rewrite_for_cpu(node: torch.fx.Node) -> None:
    node.args, node.kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), _on_cpu)
    if node.target is torch.ops.higher_order.wrap_with_autocast and node.args[0] == "cuda":
        node.args = ("cpu", *node.args[1:])
    if node.target is torch.ops.aten.histc.default and not node.meta["val"].is_floating_point():
        _count_in_floats(node)


def _nodes_of(program: ExportedProgram) -> Iterator[Any]:
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            yield from module.graph.nodes
            module.recompile()


def _is_only_for_cuda(op: Any) -> bool:
    if not (isinstance(op, torch._ops.OpOverload) and torch._C._dispatch_has_kernel(op.name())):
        return False
    if torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), "CPU"):
        return False
    return op.namespace == "aten" or op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CUDA)


def _decomposition_of(node: Any) -> Callable[..., Any] | None:
    """None if there is none, or if the graph uses a result that only CUDA can give."""
    op, returns = node.target, node.target._schema.returns
    if op in torch._decomp.decomposition_table:
        return torch._decomp.decomposition_table[op]
    used = [user.args[1] for user in node.users if user.target is operator.getitem and user.users]
    if op._overloadname != "default" or max(used, default=0) >= _C.substituted_results(op.name()):
        return None

    def decompose(*args: Any, **kwargs: Any) -> Any:
        results = _C.run_cpu_substitute(op.name(), *args, **kwargs)
        unused = (torch.empty(0) if str(one.type) == "Tensor" else 0 for one in returns)
        return results[0] if len(returns) == 1 else (*results, *[*unused][len(results) :])

    return decompose


def _loosen_views(program: ExportedProgram) -> None:
    """Tracing leaves out a `contiguous()` that CUDA's strides made needless, and others may not."""
    for node in _nodes_of(program):
        if node.target is torch.ops.aten.view.default:
            node.target = torch.ops.aten.reshape.default


def _without_cuda_operators(program: ExportedProgram) -> ExportedProgram:
    # What a subclass does depends on its device, so it is unwrapped while on the GPU.
    if any(is_traceable_wrapper_subclass(weight) for _, weight in weights_of(program)):
        program = program.run_decompositions({})
    _loosen_views(program)
    table = {}
    for node in _nodes_of(program):
        if _is_only_for_cuda(node.target):
            if (decomposition := _decomposition_of(node)) is None:
                raise UnsupportedOperatorError(
                    f"load_on_cpu: {node.target.name()} runs only on CUDA. Save the program before "
                    "run_decompositions, or run it inside a FakeTensorMode."
                )
            table[node.target] = decomposition
            # PyTorch has no fake kernel for some of these. As in exporting, it may then ask us.
            node.all_input_nodes[0].meta["val"].fake_mode.allow_fallback_kernels = True
    return program.run_decompositions(table) if table else program


def _check_checksums(path: str | os.PathLike[str] | IO[bytes]) -> None:
    """PyTorch's reader skips them. A zero stands for one that the writer was told to leave out."""
    with contextlib.ExitStack() as stack:
        if not isinstance(path, str | os.PathLike):
            stack.callback(path.seek, path.tell())
        try:
            archive = stack.enter_context(zipfile.ZipFile(path))
            for record in (record for record in archive.infolist() if record.CRC != 0):
                with archive.open(record) as content:
                    while content.read(2**20):
                        pass
        except zipfile.BadZipFile as error:
            raise RuntimeError(
                f"load_on_cpu: this is no .pt2 archive, or a damaged one ({error})"
            ) from error


def load_on_cpu(path: str | os.PathLike[str] | IO[bytes]) -> ExportedProgram:
    """Loads a CUDA archive as a program that really runs on the CPU, to check what CI exported.

    Raises `UnsupportedOperatorError` if the program has an operator that only CUDA can compute.
    """
    from torch.export.passes import move_to_device_pass
    from torch.export.pt2_archive._package import load_pt2

    _check_checksums(path)
    with suspended():
        with resumed(_C.default_mode()):
            program = _without_cuda_operators(load_pt2(path).exported_programs["model"])
        _loosen_views(program)
        for node in _nodes_of(program):
            _rewrite_for_cpu(node)
        examples = [
            ("an example input", leaf) for leaf in pytree.tree_leaves(program.example_inputs)
        ]
        _C.materialize_all(
            [*weights_of(program), *(one for one in examples if _C.is_fake(one[1]))], None
        )
        return move_to_device_pass(program, "cpu")
