"""Applies each patch once its lifetime has begun and its module is imported."""

import contextlib
import enum
import functools
import importlib.util
import logging
import os
import sys
import threading
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from torch.utils import _pytree as pytree

from .. import _C
from .._core.errors import UnsupportedOperatorError
from .functions import BUILTINS, Function, copy_of, intercept


class Lifetime(enum.Enum):
    IMPORT = "From the import"
    FIRST_MODE = "From the first mode"
    INFERENCE = "During output inference"
    COMMAND = "Under the command"


IMPORT, FIRST_MODE, INFERENCE, COMMAND = Lifetime


class Group(NamedTuple):
    """Patches that have one reason. docs/reference/process-effects.md repeats every group.

    A handler gets the original function and then the call's arguments. For real tensors outside a
    mode it must only call the original. A target with no path is a module, and its handler runs
    once on it.
    """

    lifetime: Lifetime
    reason: str
    handlers: dict[str, Function]
    """By target: "module:path", or "module:start{one,two}". A final "?" lets it be absent."""
    feature: str = ""
    """The public function that refuses fake tensors if one of the targets is gone."""
    needed: bool = True
    """Whether this build of PyTorch has a use for the group."""
    adds: bool = False
    """Adds absent names. PyTorch defines many only in a build with CUDA, or once it has started."""
    by_name: bool = False
    """Binds the name to a patched copy, so that code which took the function earlier keeps it."""


def expand(pattern: str) -> list[str]:
    start, _, names = pattern.removesuffix("?").removesuffix("}").partition("{")
    return [start + name for name in names.split(",")]


def locate(target: str) -> tuple[Any, str]:
    module, _, path = target.partition(":")
    *owners, name = path.split(".")
    return functools.reduce(getattr, owners, sys.modules[module]), name


def _absent(name: str) -> Function:
    def absent(*_args: Any, **_kwargs: Any) -> None:
        raise AttributeError(f"this build of PyTorch has no attribute '{name}'")

    return absent


def _patch(target: str, handler: Function, group: Group) -> None:
    owner, name = locate(target)
    if not name:  # the target is a whole module, and the handler registers a hook with it
        return handler(owner)
    if group.adds and not hasattr(owner, name):
        function, by_name = _absent(name), True
    else:
        function, by_name = getattr(owner, name), group.by_name
        function = getattr(function, "__func__", function)  # pybind11 wraps its methods
    if not by_name and isinstance(function, (FunctionType, *BUILTINS)):
        return intercept(function, handler)
    copy = copy_of(function)
    copy.__module__ = target.partition(":")[0]  # where pickle looks for it
    if isinstance(copy, FunctionType):
        copy.__name__, copy.__qualname__ = name, target.partition(":")[2]
    intercept(copy, handler)
    setattr(owner, name, copy)


def _report(target: str, group: Group, error: Exception) -> None:
    problem = f"fake_tensor cannot adapt {target.replace(':', '.')} in this release ({error})"

    def refuse(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        if _C.is_faking() or any(map(_C.is_fake, pytree.tree_leaves((args, kwargs)))):
            raise UnsupportedOperatorError(f"{group.feature.replace(':', '.')}: {problem}.")
        return original(*args, **kwargs)

    with contextlib.suppress(AttributeError, KeyError):
        if group.feature:
            return _patch(group.feature, refuse, group)
    logging.getLogger("fake_tensor").warning("%s, so it may fail on fake tensors.", problem)


_lock = threading.RLock()
os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]
_begun: set[Lifetime] = set()
_importing: set[str] = set()
_waiting: dict[str, list[tuple[str, str, Group]]] = {}  # by module: target, pattern and group
_of_inference: list[tuple[str, Function]] = []
_inferences = 0
_undo = contextlib.ExitStack()


def _apply_waiting(module: str) -> None:
    if module in _importing or sys.modules.get(module) is None:
        return
    due = [row for row in _waiting[module] if row[2].lifetime in _begun]
    _waiting[module] = [row for row in _waiting[module] if row[2].lifetime not in _begun]
    for target, pattern, group in due:
        try:
            _patch(target, group.handlers[pattern], group)
        except (AttributeError, TypeError) as error:
            if not (pattern.endswith("?") and isinstance(error, AttributeError)):
                _report(target, group, error)


def begin(lifetime: Lifetime = Lifetime.FIRST_MODE) -> None:
    """For the rest of the process. The extension calls this, however the first mode begins."""
    with _lock:
        _begun.add(lifetime)
        for module in _waiting:
            _apply_waiting(module)


@contextlib.contextmanager
def during_inference() -> Iterator[None]:
    global _inferences
    with _lock:
        for target, handler in _of_inference if _inferences == 0 else ():
            function = getattr(*locate(target))
            _undo.callback(setattr, function, "__code__", function.__code__)
            intercept(function, handler)
        _inferences += 1
    try:
        yield
    finally:
        with _lock:
            _inferences -= 1
            if _inferences == 0:
                _undo.close()


class _ImportWatcher:
    """Many of the modules are too slow to import before somebody needs them."""

    def find_spec(self, name: str, *_where: object) -> ModuleSpec | None:
        if not _waiting.get(name) or name in _importing:
            return None
        _importing.add(name)  # so that this search passes us by
        try:
            spec = importlib.util.find_spec(name)
        finally:
            _importing.discard(name)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            _importing.add(name)
            try:
                execute(module)
            finally:
                _importing.discard(name)
            with _lock:
                _apply_waiting(name)

        spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec


def add(table: list[Group]) -> None:
    for group in (group for group in table if group.needed):
        for pattern, handler in group.handlers.items():
            for target in expand(pattern):
                if group.lifetime is Lifetime.INFERENCE:
                    _of_inference.append((target, handler))
                else:
                    rows = _waiting.setdefault(target.partition(":")[0], [])
                    rows.append((target, pattern, group))


def start() -> None:
    sys.meta_path.insert(0, _ImportWatcher())
    begin(Lifetime.IMPORT)
    if _C.is_installed():  # C++ code began a mode before this import
        begin()
