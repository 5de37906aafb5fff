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
    bare = FunctionType(code, {}, None, function.__defaults__, function.__closure__)
    parameters = inspect.signature(bare).parameters.values()
    positional, keywords = [], {}
    for one in parameters:
        may_be_named = one.kind is one.POSITIONAL_OR_KEYWORD and one.default is not one.empty
        if one.kind is one.KEYWORD_ONLY or (
            may_be_named and not code.co_flags & inspect.CO_VARARGS
        ):
            keywords[one.name] = f"{one.name}={one.name}"
        elif one.kind <= one.POSITIONAL_OR_KEYWORD:
            positional.append(one.name)
    inspect.signature(handler).bind_partial(function, *positional, **keywords)
    stars = [str(one) for one in parameters if str(one.replace(default=one.empty))[0] == "*"]
    arguments = ", ".join([*positional, *keywords.values(), *stars])
    signature = inspect.Signature([one.replace(default=one.empty) for one in parameters])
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
