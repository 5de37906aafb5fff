"""What differs between the releases of Triton that come with torch 2.9 to 2.16."""

from typing import Any

import triton.language as tl
from triton.runtime import jit

from ..._patching.functions import Function


def as_value(value: Any) -> Any:
    """A plain Python value becomes a constexpr, also inside a tuple."""
    if isinstance(value, tuple | tl.tuple):
        fields = (
            getattr(value.type, "fields", None)
            if isinstance(value, tl.tuple)
            else getattr(value, "_fields", None)
        )
        items = [as_value(each) for each in value]
        return tl.tuple(items, tl.tuple_type([each.type for each in items], fields))
    return value if isinstance(value, tl.core.base_value) else tl.constexpr(value)


def place_of(function: Any) -> tuple[str, int]:
    """The file of a `@triton.jit` function, and the line of its `def`."""
    if hasattr(jit, "get_jit_fn_file_line"):
        return jit.get_jit_fn_file_line(function)
    return function.file_name, function.def_file_line_number


class TensorClass:
    """Before `make_tensor`, the rules of types made each result by calling their `tensor` class."""

    def __init__(self, make_tensor: Function) -> None:
        self._make_tensor = make_tensor

    def __call__(self, handle: Any, type: Any) -> Any:
        return self._make_tensor(handle, type)

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, tl.tensor)
