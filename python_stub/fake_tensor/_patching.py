"""The ways in which this package changes PyTorch's Python. docs/process-effects.md lists where."""

import functools
import importlib.util
import sys
import types
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

from . import _C


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Replaces `owner.name` for good with the decorated function, which gets the original first.

    For real tensors outside a mode, the function must only call the original.
    """

    def install(function: Callable[..., Any]) -> Callable[..., Any]:
        original = getattr(owner, name)

        @functools.wraps(original)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            return function(original, *args, **kwargs)

        _C.force_attribute(owner, name, replacement)
        return replacement

    return install


def when_faking(owner: Any, name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Has the decorated function answer for `owner.name` inside a mode.

    A build without CUDA lacks many such names. Outside a mode, a call then fails as it did.
    """

    def missing(*_args: Any, **_kwargs: Any) -> None:
        raise AttributeError(f"this build of PyTorch has no attribute '{name}'")

    def install(function: Callable[..., Any]) -> Callable[..., Any]:
        if not hasattr(owner, name):
            missing.__name__ = missing.__qualname__ = name
            setattr(owner, name, missing)

        @around(owner, name)
        def choose(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            return (function if _C.is_faking() else original)(*args, **kwargs)

        return function

    return install


def _trampoline(*args: Any, _replacement: Callable[..., Any], **kwargs: Any) -> Any:
    return _replacement(*args, **kwargs)


def in_place(target: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Like `around`, for a plain function with nothing beneath it to replace.

    The function stays the same object, so that names imported earlier and Dynamo's tables hold.
    """

    def install(function: Callable[..., Any]) -> Callable[..., Any]:
        original = types.FunctionType(
            target.__code__, target.__globals__, None, target.__defaults__
        )
        original.__kwdefaults__ = target.__kwdefaults__
        target.__wrapped__ = functools.update_wrapper(original, target)
        del original.__wrapped__  # type: ignore[attr-defined]
        target.__code__ = _trampoline.__code__
        target.__kwdefaults__ = {"_replacement": functools.partial(function, original)}
        return function

    return install


class _ImportWatcher:
    """Lets us adapt modules that are too slow to import before somebody needs them."""

    def __init__(self) -> None:
        self.waiting: dict[str, list[Callable[[types.ModuleType], None]]] = {}

    def find_spec(self, name: str, *_where: object) -> ModuleSpec | None:
        # Taken out first, so that the search below passes us by.
        adapters = self.waiting.pop(name, None)
        if adapters is None:
            return None
        spec = importlib.util.find_spec(name)
        # The caller may only be asking whether the module exists.
        self.waiting[name] = adapters
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_adapt(module: types.ModuleType) -> None:
            execute(module)
            for adapt in self.waiting.pop(name, []):
                adapt(module)

        spec.loader.exec_module = execute_and_adapt  # type: ignore[method-assign]
        return spec


_watcher = _ImportWatcher()
sys.meta_path.insert(0, _watcher)


def when_imported(name: str) -> Callable[[Callable[[Any], None]], None]:
    """Calls the decorated function with that module, now or as soon as it is imported."""

    def register(adapt: Callable[[Any], None]) -> None:
        if name in sys.modules:
            adapt(sys.modules[name])
        else:
            _watcher.waiting.setdefault(name, []).append(adapt)

    return register
