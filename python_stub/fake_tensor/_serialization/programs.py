"""Exported programs that outlive their mode, or the fake weights of their module."""

import contextlib
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from .. import _C
from .._core.scopes import resumed, resumed_for
from .._patching.functions import Function

# Each with the mode that it was made in.
_programs: weakref.WeakKeyDictionary[ExportedProgram, _C.Mode | None] = weakref.WeakKeyDictionary()


def weights_of(program: ExportedProgram) -> Iterator[tuple[str, Tensor]]:
    for name, value in (*program.state_dict.items(), *program.constants.items()):
        if isinstance(value, Tensor):
            yield name, value


def replace_weights(program: ExportedProgram, by_id: dict[int, Tensor]) -> None:
    """A parameter stays one, and ties hold."""
    new = {
        id(old): nn.Parameter(by_id[id(old)], old.requires_grad)
        for _, old in weights_of(program)
        if id(old) in by_id and isinstance(old, nn.Parameter)
    }
    new_by_id = by_id | new
    program._state_dict = {k: new_by_id.get(id(v), v) for k, v in program.state_dict.items()}
    program._constants = {k: new_by_id.get(id(v), v) for k, v in program.constants.items()}


def detach_from_programs(tensors: Iterable[Tensor]) -> None:
    """Gives programs their own handles on fake weights that `restore` is about to make real."""
    fakes = {id(tensor) for tensor in tensors if _C.is_fake(tensor)}
    for program in list(_programs):
        if shared := {id(w): w.detach() for _, w in weights_of(program) if id(w) in fakes}:
            replace_weights(program, shared)


def init(original: Function, self: ExportedProgram, *args: Any, **kwargs: Any) -> None:
    original(self, *args, **kwargs)
    _programs[self] = _C.current_mode()


def resumed_for_program(program: ExportedProgram) -> contextlib.AbstractContextManager[None]:
    """Tracing a program again asks which GPU there is, as in choosing the attention backend."""
    values = pytree.tree_leaves([node.meta.get("val") for node in program.graph.nodes])
    if _C.is_faking() or not any(isinstance(one, Tensor) and one.is_cuda for one in values):
        return contextlib.nullcontext()
    weights = (weight for _, weight in weights_of(program) if _C.is_fake(weight))
    mode = _programs.get(program) or next(map(_C.mode_of, weights), None)
    if mode is None and _C.has_working_gpu():
        return contextlib.nullcontext()
    return resumed(mode or _C.default_mode())


def run_decompositions(original: Function, self: ExportedProgram, *args: Any, **kwargs: Any) -> Any:
    with resumed_for_program(self):
        return original(self, *args, **kwargs)


def export(original: Function, mod: nn.Module, *args: Any, **kwargs: Any) -> Any:
    """Tracing makes real constants on the device of the tensors, also after their mode."""
    with resumed_for(*pytree.tree_leaves((args, kwargs)), *mod.parameters()):
        return original(mod, *args, **kwargs)
