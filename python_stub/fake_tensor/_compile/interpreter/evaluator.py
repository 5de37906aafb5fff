"""Triton's front end, made to follow branches, loops and calls where it would emit code for them.

The unchanged front end has accepted the kernel before, so nothing is checked again.
"""

import ast
import functools
import itertools
from types import ModuleType
from typing import Any

import numpy as np
import triton.language as tl
from triton.compiler.code_generator import CodeGenerator, flatten_values_to_ir
from triton.runtime.interpreter import TensorHandle

from .floats import converted
from .releases import as_value, place_of
from .semantic import Semantic
from .signals import common

_TURNS_BETWEEN_CHECKS = 64


class _Return(BaseException):
    pass


@functools.lru_cache(1024)
def _statements(source: str) -> list[ast.stmt]:
    [definition] = ast.parse(source).body
    assert isinstance(definition, ast.FunctionDef)
    return definition.body


class Evaluator(CodeGenerator):
    """Runs one `@triton.jit` function."""

    statically_implemented_functions = CodeGenerator.statically_implemented_functions | {
        tl.static_print: lambda *_: None
    }

    def __init__(self, function: Any, builder: Any) -> None:
        """The base's constructor would make a builder of IR. This sets what its visitors read."""
        self.jit_fn, self.builder, self.semantic = function, builder, Semantic(builder)
        self.file_name, self.line = place_of(function)
        self.begin_line = self.line - 1
        self.gscope = function.get_capture_scope()
        self.local_defs: dict[str, Any] = {}
        self.pending_annotations: dict[str, Any] = {}
        self._callees: dict[int, Evaluator] = {}

    def dereference_name(self, name: str) -> Any:
        if name in self.lscope:
            return self.lscope[name]
        value = self.gscope[name] if name in self.gscope else self.builtin_namespace[name]
        # The generic libdevice stands for CUDA's, and so does a function that was imported from it.
        if isinstance(value, ModuleType):
            return self.builder.module_map.get(value.__name__, value)
        module = self.builder.module_map.get(getattr(value, "__module__", None))
        return value if module is None else getattr(module, value.__name__)

    def run(self, arguments: dict[str, Any]) -> Any:
        self.lscope = dict(arguments)
        try:
            self.visit_compound_statement(_statements(self.jit_fn.src))
        except _Return as returned:
            return returned.args[0]
        return tl.constexpr(None)

    def call_JitFunction(self, fn: Any, args: Any, kwargs: Any, caller_context: Any = None) -> Any:
        if id(fn) not in self._callees:
            self._callees[id(fn)] = Evaluator(fn, self.builder)
        bound = fn.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return self._callees[id(fn)].run({k: as_value(v) for k, v in bound.arguments.items()})

    def visit(self, node: Any) -> Any:
        if isinstance(node, ast.stmt):
            self.line = self.begin_line + getattr(node, "lineno", self.line - self.begin_line)
        return None if node is None else getattr(self, f"visit_{type(node).__name__}")(node)

    def visit_Constant(self, node: ast.Constant) -> Any:
        return tl.constexpr(node.value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        """A constexpr in a loop is defined again in each turn."""
        if node.value is not None and self.visit(node.annotation) == tl.constexpr:
            return self.set_value(self.visit(node.target), as_value(self.visit(node.value)))
        return super().visit_AnnAssign(node)

    def visit_Return(self, node: ast.Return) -> None:
        raise _Return(as_value(self.visit(node.value)))

    def _holds(self, condition: Any) -> bool:
        if isinstance(condition, tl.condition):
            condition = condition.condition
        if isinstance(condition, tl.tensor):
            return bool(common(self.semantic.cast(condition, tl.int1).handle.data))
        return bool(condition)

    def visit_If(self, node: ast.If) -> None:
        taken = node.body if self._holds(self.visit(node.test)) else node.orelse
        self.visit_compound_statement(taken)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        condition = self.visit(node.test)
        value = self.visit(node.body if self._holds(condition) else node.orelse)
        return self.semantic.to_tensor(value) if isinstance(condition, tl.tensor) else value

    def _state(self) -> list[Any]:
        values = (x for x in self.lscope.values() if isinstance(x, tl.tensor | tl.tuple))
        handles = (x for x in flatten_values_to_ir(values) if isinstance(x, TensorHandle))
        return [self.builder.memory.changes, *(each.data.tobytes() for each in handles)]

    def visit_While(self, node: ast.While) -> None:
        state = None
        for turn in itertools.count(1):
            if not self._holds(self.visit(node.test)):
                return
            self.visit_compound_statement(node.body)
            if turn % _TURNS_BETWEEN_CHECKS == 0:
                before, state = state, self._state()
                if state == before:
                    self.builder.wait_for_others()

    def visit_For(self, node: Any) -> None:
        kind = self.visit(node.iter.func)
        if kind is tl.static_range:
            return super().visit_For(node)
        keywords = dict(map(self.visit, node.iter.keywords))
        loop = tl.range(*map(self.visit, node.iter.args), **keywords)
        bounds = [self.semantic.to_tensor(each) for each in (loop.start, loop.end, loop.step)]
        dtype = functools.reduce(self.semantic.integer_promote_impl, (x.dtype for x in bounds))
        start, end, step = (each.handle.data.astype(np.int64).ravel() for each in bounds)
        turns = np.maximum(-((start - end) // step), 0)
        if isinstance(loop.step, tl.tensor) and (step < 0).any():
            raise NotImplementedError("a loop has a negative step that is not a constexpr")
        for turn in range(common(turns)):
            self.set_value(node.target.id, tl.tensor(converted(start + turn * step, dtype), dtype))
            self.visit_compound_statement(node.body)
