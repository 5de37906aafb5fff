"""Keeps cached answers about the GPUs, such as `has_triton()`, from crossing a mode's boundary.

They are found by what their code asks, in any library, so no list has to name them.
"""

import dis
import functools
import gc
import inspect
import itertools
import sys
import weakref
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

_Cache = type(functools.cache(int))
_ASKED = {"cuda", "accelerator", "cudnn"}
_QUESTIONS = {"is_available", "device_count", "current_device", "is_bf16_supported", "mem_get_info"}
# These are about the GPUs wherever they appear.
_GPU_QUESTIONS = {
    *("get_device_capability", "get_device_name", "get_device_properties", "current_accelerator"),
    *("_get_accelerator", "get_interface_for_device", "has_triton", "is_triton_capable"),
}

_seen: weakref.WeakSet[Any] = weakref.WeakSet()
_about_gpus: list[Any] = []
_searched_at = (0, 0)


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


@functools.cache
def _returns_a_value(function: Any) -> bool:
    """One that never does is cached in order to run only once."""
    steps = itertools.pairwise(dis.get_instructions(function))
    return any(
        step.opname.startswith("RETURN_") and "None" not in (step.argrepr, before.argrepr)
        for before, step in steps
        if step.opname != "RETURN_GENERATOR"
    )


def _holders_of_the_type() -> Iterator[Any]:
    yield from gc.get_referrers(_Cache)
    # After gc.freeze() the collector no longer sees older objects. Most caches are globals.
    for module in list(sys.modules.values()) if gc.get_freeze_count() else ():
        yield from list(vars(module).values()) if isinstance(module, ModuleType) else ()


def forget_answers() -> None:
    global _searched_at
    # Each cache holds a reference to its type, so the count tells when a search could find more.
    if _searched_at != (sys.getrefcount(_Cache), len(sys.modules)):
        for cache in _holders_of_the_type():
            if type(cache) is _Cache and cache not in _seen:
                _seen.add(cache)
                if _asks(cache):
                    _about_gpus.append(cache)
        _searched_at = (sys.getrefcount(_Cache), len(sys.modules))
    for cache in _about_gpus:
        if cache.cache_info().currsize and _returns_a_value(inspect.unwrap(cache)):
            cache.cache_clear()
    interfaces = sys.modules.get("torch._dynamo.device_interface")
    getattr(interfaces, "caching_worker_device_properties", {}).pop("cuda", None)
