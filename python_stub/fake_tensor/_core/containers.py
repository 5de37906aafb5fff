"""Finds the tensors that an object holds."""

from collections import deque
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from torch import Tensor, nn

from .. import _C
from .subclasses import inner_tensors

_DEEPEST = 8
_WITHOUT_DATA = (type(None), int, float, str, bytes, type, ModuleType, FunctionType)
_STORES = ("_parameters", "_buffers", "_modules")


def _parts(thing: Any) -> list[tuple[Any, Any]]:
    if isinstance(thing, dict):
        return list(dict.items(thing))  # a subclass may compute its items
    if isinstance(thing, list | tuple | set | frozenset | deque):
        return list(enumerate(thing))
    try:
        attributes = dict(object.__getattribute__(thing, "__dict__"))
    except (AttributeError, TypeError):
        return []
    stores = [attributes.pop(name, {}) for name in _STORES if isinstance(thing, nn.Module)]
    return [item for each in (*stores, attributes) for item in each.items()]


def tensors_in(thing: object) -> Iterator[tuple[str, Tensor]]:
    """Those in its items and attributes, each once, and named by the way to it."""
    seen: set[int] = set()
    queue: deque[tuple[Any, tuple[Any, ...], int]] = deque([(thing, (), 0)])
    while queue:
        part, path, depth = queue.popleft()
        if issubclass(type(part), _WITHOUT_DATA) or id(part) in seen:
            continue
        seen.add(id(part))
        if issubclass(type(part), Tensor):
            yield ".".join(map(str, path)) or "the tensor", part
        elif depth < _DEEPEST:
            depth = 0 if issubclass(type(part), nn.Module) else depth + 1
            queue += ((inner, (*path, key), depth) for key, inner in _parts(part))


def fakes_in(thing: object) -> Iterator[tuple[str, Tensor]]:
    """The plain fake tensors among them, and those that they wrap."""
    named = ((name, x) for name, tensor in tensors_in(thing) for x in inner_tensors(tensor))
    return ((name, x) for name, x in named if _C.is_fake(x))


def holds_fakes(thing: object) -> bool:
    return any(fakes_in(thing))
