"""CUDA graphs and memory pools.

PyTorch's classes stay as they are. In a mode, an instance gets one of these as a base between them
and the C++ class, which would ask the driver.
"""

import contextlib
import functools
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from .. import _C
from .._patching.functions import Function, answer
from .memory import PoolId, allocator
from .unemulated import HANDLES, RAW_MEMORY, refusal


class _Thread(threading.local):
    capturing: Any = None


_thread = _Thread()


class _Graph:
    _has_graph_exec = False

    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        self._native = _C.CudaGraph()

    def capture_begin(self, pool: PoolId | None = None, capture_error_mode: str = "global") -> None:
        if capture_error_mode not in ("default", "global", "thread_local", "relaxed"):
            raise RuntimeError(f"Unknown capture error mode: {capture_error_mode}")
        self._native.begin_capture(pool or (0, 0))
        _thread.capturing = self

    def capture_end_pre(self) -> None:
        self._native.end_capture()
        _thread.capturing = None

    capture_end = capture_end_pre

    def instantiate(self) -> None:
        self._has_graph_exec = bool(self._native.pools())

    def replay(self) -> None:
        self._native.replay()

    def reset(self) -> None:
        self._native.reset()
        self._has_graph_exec = False
        if _thread.capturing is self:
            _thread.capturing = None

    def _retain_pool(self, pool: PoolId) -> None:
        self._native.retain_pool(pool)

    def pool(self) -> PoolId:
        return self._native.pools()[0]

    def pools(self) -> list[PoolId]:
        return self._native.pools()

    def _do_nothing(self, *_args: Any) -> None:
        pass

    capture_end_post = enable_debug_mode = register_generator_state = _do_nothing
    _get_rng_state_buffers = _do_nothing


class _Pool:
    allocator = allocator_device = None

    def __init__(
        self,
        custom_allocator: Any = None,
        _is_users: bool = True,
        use_on_oom: bool = False,
        no_split: bool = False,
    ) -> None:
        if custom_allocator is not None:
            refusal("torch.cuda.MemPool with an allocator", RAW_MEMORY)()
        self._id, self._allocator = _C.new_pool_id(), allocator(-1)
        self._allocator.hold_pool(self._id, 1)
        self._allocator.set_pool_options(self._id, use_on_oom, no_split)
        weakref.finalize(self, self._allocator.hold_pool, self._id, -1)

    @property
    def id(self) -> PoolId:
        return self._id

    def use_count(self) -> int:
        return self._allocator.holders_of(self._id)


_NATIVE_CLASSES = ("_CUDAGraph", "_acceleratorGraph", "_MemPool")


@functools.cache
def _virtual_class(cls: type, virtual: type) -> type:
    """A subclass of `cls` that finds the methods of `virtual` before those of the C++ class."""
    native: Any = next(base for base in cls.__mro__ if base.__name__ in _NATIVE_CLASSES)

    def new(of: type, *_args: Any, **_kwargs: Any) -> Any:
        instance = next(b for b in native.__mro__[1:] if "__new__" in vars(b)).__new__(of)
        _C.skip_constructor(instance)
        return instance

    refused = {
        name: refusal(f"{cls.__name__}.{name}", HANDLES)
        for name in dir(cls)
        if not name.startswith("__")
    }
    members = {k: v for k, v in vars(virtual).items() if k not in ("__dict__", "__weakref__")}
    base = type(native)(virtual.__name__, (native,), refused | members | {"__new__": new})
    return type(native)(cls.__name__, (cls, base), {})


def new_graph(original: Function, cls: type, *args: Any, **kwargs: Any) -> Any:
    return original(_virtual_class(cls, _Graph) if _C.is_faking() else cls, *args, **kwargs)


@contextlib.contextmanager
def ending_captures() -> Iterator[None]:
    """A capture that an error left open ends with its mode, and does not spoil the next one."""
    before = _thread.capturing
    try:
        yield
    finally:
        if _thread.capturing not in (None, before):
            _Graph.capture_end_pre(_thread.capturing)


def is_capturing() -> bool:
    return _thread.capturing is not None


def _capturing_graph() -> Any:
    if _thread.capturing is None:
        raise RuntimeError("The current stream is not currently capturing.")
    return _thread.capturing


def cover_inherited_methods(cuda: Any) -> None:
    def new_pool(cls: type, *args: Any, **kwargs: Any) -> Any:
        of: Any = _virtual_class(cls, _Pool) if _C.is_faking() else cls
        return super(cuda.MemPool, of).__new__(of, *args, **kwargs)

    cuda.MemPool.__new__ = staticmethod(new_pool)
    real = getattr(cuda.CUDAGraph, "get_currently_capturing_graph", _capturing_graph)
    cuda.CUDAGraph.get_currently_capturing_graph = staticmethod(
        functools.partial(answer(_capturing_graph), real)
    )


_trees: weakref.WeakKeyDictionary[_C.Mode, dict[int, Any]] = weakref.WeakKeyDictionary()


def tree_container(device_index: int) -> Any:
    """Inductor's graphs share one pool for each device. Each mode has devices of its own."""
    from torch._inductor.cudagraph_trees import TreeManagerContainer

    containers = _trees.setdefault(_C.current_mode(), {})
    return containers.setdefault(device_index, TreeManagerContainer(device_index))


def run_tree(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    """Inductor's replays need real addresses, so each call is one of its warm-ups in the pool."""
    if not _C.is_faking():
        return original(self, *args, **kwargs)
    clock = _C.current_mode().clock
    clock.begin_graph()
    try:
        with torch._inductor.config.patch({"triton.force_cudagraphs_warmup": True}):
            return original(self, *args, **kwargs)
    finally:
        clock.end_and_replay()
