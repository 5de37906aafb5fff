"""Changes what a function does while it stays the same object.

Names that were imported earlier follow, and pickle, `inspect` and Dynamo see no change.
"""

import functools
import inspect
from collections.abc import Callable
from types import BuiltinFunctionType, CodeType, FunctionType, MethodDescriptorType
from typing import Any

from .. import _C

Function = Callable[..., Any]
BUILTINS = (BuiltinFunctionType, MethodDescriptorType)


def copy_of(function: Any) -> Any:
    """Another function that does what this one does now. A class gives one that calls it."""
    if isinstance(function, BUILTINS):
        return _C.copy_builtin(function)
    if not isinstance(function, FunctionType):
        return functools.wraps(function, updated=())(lambda *a, **k: function(*a, **k))
    copy = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    for name in (*functools.WRAPPER_ASSIGNMENTS, "__kwdefaults__"):
        setattr(copy, name, getattr(function, name))
    vars(copy).update(vars(function))
    return copy


def _forwarding_code(function: FunctionType, handler: Function, callee: str) -> CodeType:
    """Code with the function's parameters and place in the source, which calls a global.

    It passes parameters that have a default by keyword, and the others by position. Raises
    `TypeError` if the handler does not take them so.
    """
    code = function.__code__
    names, count = code.co_varnames, code.co_argcount
    only_named = names[count : count + code.co_kwonlyargcount]
    rest = iter(names[count + len(only_named) :])
    args = [f"*{next(rest)}"] if code.co_flags & inspect.CO_VARARGS else []
    kwargs = [f"**{next(rest)}"] if code.co_flags & inspect.CO_VARKEYWORDS else []
    first_named = max(count - len(function.__defaults__ or ()), code.co_posonlyargcount)
    positional = names[: count if args else first_named]
    keywords = {name: f"{name}={name}" for name in (*names[len(positional) : count], *only_named)}
    inspect.signature(handler).bind_partial(function, *positional, **keywords)
    arguments = ", ".join([*positional, *args, *keywords.values(), *kwargs])
    parameters = [*names[:count], *(args or ["*"] * bool(only_named)), *only_named, *kwargs]
    if code.co_posonlyargcount:
        parameters.insert(code.co_posonlyargcount, "/")
    signature = f"({', '.join(parameters)})"
    # The function keeps its closure, so the new code must have the same free variables.
    cells = ", ".join(code.co_freevars)
    body = f"nonlocal {cells}; " * bool(cells) + f"return {callee}({arguments})"
    module = compile(
        f"def outer({cells}):\n def inner{signature}: {body}", code.co_filename, "exec"
    )
    [inner] = (one for one in module.co_consts[0].co_consts if isinstance(one, CodeType))
    return inner.replace(
        co_name=code.co_name, co_qualname=code.co_qualname, co_firstlineno=code.co_firstlineno
    )


def intercept(function: Any, handler: Function) -> None:
    """From now on `function(...)` gives `handler(original, ...)`."""
    original = copy_of(function)
    if isinstance(function, BUILTINS):
        return _C.intercept(function, functools.partial(handler, original))

    def callee(*args: Any, **kwargs: Any) -> Any:
        return handler(original, *args, **kwargs)

    vars(callee)["_torchdynamo_inline"] = original  # what Dynamo traces in its place
    name = f"__fake_tensor_{id(function):x}_{id(function.__code__):x}"
    code = _forwarding_code(function, handler, name)
    function.__globals__[name] = callee
    function.__code__ = code


def answer(function: Function) -> Function:
    """A handler that lets `function` take the call inside a mode, entered or resumed."""

    def choose(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        return (function if _C.is_faking() else original)(*args, **kwargs)

    return choose


def constant(value: object) -> Function:
    return answer(lambda *_, **__: value)
