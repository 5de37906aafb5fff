"""Remembers by name what a module had, for `restore`.

The C++ library restores a tensor whose data was replaced. Python also puts new objects in the place
of old ones: a move does so with each buffer, `weight_norm` with a parameter, and `forward` with a
table that it caches.
"""

import dataclasses
import weakref
from typing import Any

from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary, WeakIdRef

from .. import _C
from .._core.containers import fakes_in, holds_fakes
from .._core.subclasses import inner_tensors

_STORES = ("_parameters", "_buffers")
_ABSENT = object()


def _is_fake(tensor: Tensor) -> bool:
    return any(map(_C.is_fake, inner_tensors(tensor)))


def _is_real(tensor: Tensor | None) -> bool:
    return tensor is not None and not _is_fake(tensor) and not tensor.is_meta


@dataclasses.dataclass
class _Before:
    """A module when a mode first changed it. Its hooks may refer to it, and so are not held."""

    module_class: type
    stores: dict[str, dict[str, Any]]
    keys: dict[str, set[Any]]
    """Of its other dicts: its submodules and its hooks."""
    real: dict[tuple[str, str], Tensor] = dataclasses.field(default_factory=dict)
    """By store and name, the first real tensor that stood there."""
    children: dict[str, Any] = dataclasses.field(default_factory=dict)
    attributes: dict[Any, Any] = dataclasses.field(default_factory=dict)
    """The submodules and the plain attributes that were set or removed since, as they were."""


class _ModuleReference(WeakIdRef):
    # Its base would ask the module for an attribute, which a half-made wrapper cannot bear.
    __call__ = weakref.ref.__call__


_before = WeakIdKeyDictionary(ref_type=_ModuleReference)
_made_in_a_mode = WeakIdKeyDictionary(ref_type=_ModuleReference)


def note_made(module: nn.Module) -> None:
    if _C.fakes_cpu():
        _made_in_a_mode[module] = True


def remember(module: nn.Module, name: str | None = None) -> None:
    """Call before the module is moved, or before its attribute `name` is set or removed."""
    if not _C.fakes_cpu():
        if _before and module in _before and not holds_fakes(module):
            forget(module)
        return
    attributes = vars(module)
    stores = {store: attributes[store] for store in _STORES if store in attributes}
    real = {(s, key): x for s in stores for key, x in stores[s].items() if _is_real(x)}
    if not real and (module in _made_in_a_mode or "_modules" not in attributes):
        return
    if module not in _before:
        keys = {
            key: set(value)
            for key, value in attributes.items()
            if key.endswith("_hooks") and isinstance(value, dict)
        }
        keys["_modules"] = set(dict(attributes.get("_modules", {}).items()))
        copies = {store: dict(tensors.items()) for store, tensors in stores.items()}
        _before[module] = _Before(type(module), copies, keys)
    before = _before[module]
    before.real = real | before.real
    if name in before.keys["_modules"] and name in attributes["_modules"]:
        before.children.setdefault(name, attributes["_modules"][name])
    elif name not in (None, "training"):
        before.attributes.setdefault(name, attributes.get(name, _ABSENT))


def forget(module: nn.Module) -> None:
    _before.pop(module, None)


def _undo_additions(module: nn.Module, before: _Before) -> None:
    """What was added belongs together, as a cached table and its length do, so all of it goes."""
    attributes = vars(module)
    object.__setattr__(module, "__class__", before.module_class)
    for name, value in before.attributes.items():
        attributes.pop(name, None) if value is _ABSENT else attributes.update({name: value})
    for store, tensors in before.stores.items():
        attributes[store].clear()
        attributes[store].update(tensors)
        for name in tensors:
            attributes.pop(name, None)
    for name, keys in before.keys.items():
        for key in set(attributes[name]) - keys:
            del attributes[name][key]
    attributes["_modules"].update(before.children)


def put_back(module: nn.Module) -> list[Tensor]:
    """Gives the tensors that may have an original, which one that a mode added has not."""
    attributes = vars(module)
    before = _before.get(module)
    if before is not None:
        # A tensor is gone, as after `weight_norm`, so whatever was added is there to compute it.
        if any(name not in attributes[store] for store, name in before.real):
            _undo_additions(module, before)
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


def drop_fakes(module: nn.Module) -> bool:
    """Undoes the changes that left fake tensors behind. Gives whether the module was changed."""
    attributes = vars(module)
    before = _before.pop(module, None)
    if before is not None:
        replaced = [attributes.get(name) for name in before.attributes]
        replaced += (attributes["_modules"].get(name) for name in before.children)
        added = [
            x for key, x in attributes["_modules"].items() if key not in before.keys["_modules"]
        ]
        for store, old in before.stores.items():
            for name, tensor in attributes[store].items():
                (replaced if name in old else added).append(tensor)
        if holds_fakes(replaced) or not all(_C.has_values(x) for _, x in fakes_in(added)):
            _undo_additions(module, before)
            return True
    if module not in _made_in_a_mode:
        for name, value in attributes.items():
            if name not in (*_STORES, "_modules"):
                _drop_fake_items(value)
    return False


def _drop_fake_items(container: object) -> None:
    """As in a dict in which `forward` keeps its masks."""

    def is_dropped(item: object) -> bool:
        return any(not isinstance(x, nn.Parameter) for _, x in fakes_in(item))

    if isinstance(container, dict):
        for key in [key for key, item in container.items() if is_dropped(item)]:
            del container[key]
    elif isinstance(container, list):
        container[:] = [item for item in container if not is_dropped(item)]
