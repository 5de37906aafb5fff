"""Gives a mode its own side of each `functools.cache`, and leaves the user's entries alone.

A call in a mode goes to a second cache, which lasts as long as the mode. That one asks the user's
cache, and takes out again what must not outlive the mode: a result with fake tensors, or an answer
about the GPUs such as that of `has_triton()`. Those are found by what their code asks, in any
library, so no list has to name them.
"""

import collections
import contextlib
import dis
import functools
import gc
import inspect
import itertools
import sys
import weakref
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .. import _C
from .containers import holds_fakes, tensors_in

_Cache = type(functools.cache(int))
_ASKED = {"cuda", "accelerator", "cudnn"}
_QUESTIONS = {"is_available", "device_count", "current_device", "is_bf16_supported", "mem_get_info"}
# These are about the GPUs wherever they appear.
_GPU_QUESTIONS = {
    *("get_device_capability", "get_device_name", "get_device_properties", "current_accelerator"),
    *("_get_accelerator", "get_interface_for_device", "has_triton", "is_triton_capable"),
}


def _names(code: CodeType) -> set[str]:
    inner = (_names(one) for one in code.co_consts if isinstance(one, CodeType))
    return set(code.co_names).union(*inner)


def _asks(function: Any, depth: int = 3) -> bool:
    """Whether it asks about the GPUs, itself or through the global functions that it names."""
    function = inspect.unwrap(function)
    if type(function) is not FunctionType:
        return False
    names = _names(function.__code__)
    if names & _GPU_QUESTIONS or (names & _ASKED and names & _QUESTIONS):
        return True
    named = map(function.__globals__.get, names if depth > 1 else ())
    return any(_asks(one, depth - 1) for one in named if type(one) in (_Cache, FunctionType))


def _returns_a_value(function: Any) -> bool:
    """One that never does is cached in order to run only once."""
    steps = itertools.pairwise(dis.get_instructions(function))
    return any(
        step.opname.startswith("RETURN_") and "None" not in (step.argrepr, before.argrepr)
        for before, step in steps
        if step.opname != "RETURN_GENERATOR"
    )


def _through(cache: Any) -> Callable[..., Any]:
    """A function that does the work of `cache` in a mode. It does not keep that cache alive."""
    function = getattr(cache, "__wrapped__", None)
    is_about_gpus = _asks(function) and _returns_a_value(inspect.unwrap(cache))
    held = gc.get_referents(cache)
    # A model that was put on "cuda" if there was one is the user's data, and no mere answer.
    goes_around = is_about_gpus and not any(tensors_in(held))
    reference = weakref.ref(cache)
    # The dict of its entries comes after their keys and results, and before its attributes.
    entries = [x for x in held if type(x) is dict and x is not vars(cache)][-1]

    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal goes_around
        cache: Any = reference()
        if goes_around:
            return cache.__wrapped__(*args, **kwargs)
        before = _plain_info(cache)
        result = _Cache.__call__(cache, *args, **kwargs)
        is_new = entries and _plain_info(cache).misses > before.misses
        # The arguments of the compiler's own caches lead to its whole graph.
        entry = result if _C.is_compiling() else (args, kwargs, result)
        if is_new and (is_about_gpus or holds_fakes(entry)):
            entries.popitem()
            if not entries:
                _plain_clear(cache)
            # The list of a bounded cache keeps the result alive, which must not add up.
            goes_around = bool(entries) and before.maxsize is not None
        return result

    return call


class _CachesOfMode(dict[int, Any]):
    """By the `id` of each of the user's."""

    def __init__(self, remembers: bool) -> None:
        self._remembers = remembers

    def __call__(self, cache: Any) -> Any:
        size = _plain_info(cache).maxsize if self._remembers else 0
        typed = cache.cache_parameters()["typed"] if hasattr(cache, "cache_parameters") else True
        key = id(cache)
        own = self[key] = functools.lru_cache(size, typed)(_through(cache))
        vars(own)["of"] = weakref.ref(cache, lambda _: self.pop(key, None))
        return own


class _ByMode(dict[int, _CachesOfMode]):
    def __missing__(self, _key: int) -> _CachesOfMode:
        return _of_other_modes


_plain_info = _C.copy_builtin(_Cache.cache_info)
_plain_clear = _C.copy_builtin(_Cache.cache_clear)
_by_mode = _ByMode()
_of_other_modes = _CachesOfMode(remembers=False)  # those that C++ has entered or resumed
_times_open: collections.Counter[int] = collections.Counter()


@contextlib.contextmanager
def own_caches() -> Iterator[None]:
    """For a block in the current mode. They go with the last block of that mode."""
    key = getattr(_C.current_mode(), "key", 0)
    _times_open[key] += 1
    _by_mode.setdefault(key, _CachesOfMode(remembers=True))
    try:
        yield
    finally:
        _times_open[key] -= 1
        if not _times_open[key]:
            del _times_open[key]
            _by_mode.pop(key).clear()


def intercept(_functools: ModuleType) -> None:
    _C.intercept_caches(_Cache, _by_mode)


def clear(original: Callable[..., Any], self: Any) -> None:
    for caches in list(_by_mode.values()):
        caches.pop(id(self), None)
    original(self)


def info(original: Callable[..., Any], self: Any) -> Any:
    mode = _C.current_mode()
    return original(_by_mode[mode.key].get(id(self), self) if mode is not None else self)


def forget_device_properties() -> None:
    interfaces = sys.modules.get("torch._dynamo.device_interface")
    getattr(interfaces, "caching_worker_device_properties", {}).pop("cuda", None)
