"""`--no-weights`: a checkpoint that is not on disk loads as placeholders."""

from typing import Any

from ...._patching.functions import Function

may_be_missing = False
"""Whether the command has the option."""


def with_option(handler: Function) -> Function:
    """A handler that only calls the original unless the command has the option."""

    def choose(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        return handler(original, *args, **kwargs) if may_be_missing else original(*args, **kwargs)

    return choose
