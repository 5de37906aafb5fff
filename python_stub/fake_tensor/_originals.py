"""Remembers by name the real tensors that a module had, for `restore`.

The C++ library restores a tensor whose data was replaced. Python also puts new objects in the place
of old ones: a move does so with each buffer, and `weight_norm` with a parameter.
"""

import dataclasses
from typing import Any

from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from . import _C
from ._subclasses import inner_tensors

_STORES = ("_parameters", "_buffers")


def _is_fake(tensor: Tensor) -> bool:
    return any(map(_C.is_fake, inner_tensors(tensor)))


def _is_real(tensor: Tensor | None) -> bool:
    return tensor is not None and not _is_fake(tensor) and not tensor.is_meta


@dataclasses.dataclass
class _Before:
    """A module when a mode first changed it. Nothing here may refer to the module itself."""

    module_class: type
    stores: dict[str, dict[str, Any]]
    keys: dict[str, set[Any]]
    """Of its other dicts: its submodules and its hooks."""
    real: dict[tuple[str, str], Tensor] = dataclasses.field(default_factory=dict)
    """By store and name, the first real tensor that stood there."""


_before = WeakIdKeyDictionary()


def remember(module: nn.Module) -> None:
    """Call before a tensor of the module is replaced, added or removed."""
    if not _C.in_mode():
        if module in _before:
            if not any(map(_is_fake, (*module.parameters(), *module.buffers()))):
                forget(module)
        return
    attributes = vars(module)
    stores = {store: attributes[store] for store in _STORES if store in attributes}
    real = {(s, name): x for s in stores for name, x in stores[s].items() if _is_real(x)}
    if not real:
        return
    if module not in _before:
        keys = {
            name: set(value)
            for name, value in attributes.items()
            if name == "_modules" or (name.endswith("_hooks") and isinstance(value, dict))
        }
        copies = {store: dict(tensors.items()) for store, tensors in stores.items()}
        _before[module] = _Before(type(module), copies, keys)
    _before[module].real = real | _before[module].real


def forget(module: nn.Module) -> None:
    _before.pop(module, None)


def _undo_reparametrization(module: nn.Module, before: _Before) -> None:
    """A tensor is gone, so whatever was added is there to compute it, and has to go."""
    attributes = vars(module)
    object.__setattr__(module, "__class__", before.module_class)
    for store, tensors in before.stores.items():
        attributes[store].clear()
        attributes[store].update(tensors)
        for name in tensors:
            attributes.pop(name, None)
    for name, keys in before.keys.items():
        for key in set(attributes[name]) - keys:
            del attributes[name][key]


def put_back(module: nn.Module) -> list[Tensor]:
    """Gives the tensors that may have an original, which one that a mode added has not."""
    attributes = vars(module)
    before = _before.pop(module, None)
    if before is not None:
        if any(name not in attributes[store] for store, name in before.real):
            _undo_reparametrization(module, before)
        for (store, name), tensor in before.real.items():
            if name in attributes[store]:
                attributes[store][name] = tensor
    return [
        tensor
        for store in _STORES
        for name, tensor in attributes[store].items()
        if tensor is not None
        if before is None or name in before.stores[store] or (store, name) in before.real
    ]
