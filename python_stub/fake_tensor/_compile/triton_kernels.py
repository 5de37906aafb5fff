"""Triton launches. Unless the mode computes values, what a launch writes becomes unknown."""

import copy
import functools
import weakref
from collections import defaultdict
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .. import _C
from .._core.scopes import for_real, resumed_for
from .._patching.functions import Function
from .._tensors.pointers import has_made_up_addresses, with_addresses_on_cuda
from . import computed_launches, costs
from .computed_launches import on_host, tensors_in
from .costs import Cost

_FREE = Cost()
# What Triton's launcher takes to find the binary for its arguments.
_SECONDS_TO_BIND = 30e-6

compiling_modes: weakref.WeakSet[_C.Mode] = weakref.WeakSet()
"""Those with `compile_kernels=True`."""


def compiles_kernels() -> bool:
    return _C.current_mode() in compiling_modes


def record_launch(
    written: Iterable[Any], read: Sequence[torch.Tensor] = (), cost: Cost = _FREE
) -> None:
    """Like a real launch, it goes unseen by autograd and by PyTorch's modes."""
    # A descriptor for the tensor memory accelerator has its tensor as `base`.
    leaves = (getattr(leaf, "base", leaf) for leaf in pytree.tree_leaves(list(written)))
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    if not (tensors or read):
        return
    with (
        torch._C.DisableTorchFunction(),
        torch._C._DisableTorchDispatch(),
        torch._C._AutoDispatchBelowADInplaceOrView(),
    ):
        torch.ops.fake_tensor.compiled_kernel.default(tensors, list(read), *cost)


_written_names: weakref.WeakKeyDictionary[Any, dict[Any, set[str]]] = weakref.WeakKeyDictionary()


def names_written(kernel: Any, arguments: dict[str, Any]) -> set[str]:
    """PyTorch follows the stores in the kernel's code. Where it cannot, all are written."""
    from torch._higher_order_ops import triton_kernel_wrap as wrap

    leaves = pytree.tree_leaves(list(arguments.values()))
    if len(leaves) != len(arguments) or any(hasattr(leaf, "block_shape") for leaf in leaves):
        return set(arguments)  # the analysis does not see into tuples and descriptors
    # Before torch 2.12 the analysis takes every number for a constant, which may decide a branch.
    is_older = not hasattr(wrap, "identify_accessed_tensors")

    def what_matters(parameter: Any, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.dtype
        return repr(value) if parameter.is_constexpr or is_older else type(value)

    key = tuple(what_matters(*pair) for pair in zip(kernel.params, arguments.values(), strict=True))
    known = _written_names.setdefault(kernel, {})
    if key not in known and is_older:
        known[key] = set(vars(wrap)["identify_mutated_tensors"](kernel, dict(arguments), {}))
    if key not in known:
        accesses = wrap.identify_accessed_tensors(kernel, dict(arguments), {})
        known[key] = {write.name for write in accesses.read_writes.writes}
    return known[key]


def generate_ttir(
    original: Function, kernel: Any, kwargs: dict[str, Any], descriptors: Any, **options: Any
) -> Any:
    """For each traced tensor PyTorch makes an empty one, whose address older releases take."""
    if _C.is_faking():
        from torch._inductor.ir import TensorBox

        traced = torch._subclasses.FakeTensor, TensorBox
        with for_real(), torch._C._DisableTorchDispatch():
            real = {
                k: torch.empty(2, dtype=x.dtype)
                for k, x in kwargs.items()
                if isinstance(x, traced) and k not in descriptors
            }
        kwargs = kwargs | real
    return original(kernel, kwargs, descriptors, **options)


def _makes_pointers(kernel: Any, arguments: dict[str, Any]) -> bool:
    """Whether it turns a number into a pointer, which may then lead anywhere."""
    from torch._higher_order_ops import triton_kernel_wrap as wrap

    if "_fake_tensor_makes_pointers" not in vars(kernel):
        try:
            code = str(wrap.generate_ttir(kernel, dict(arguments), {})[0])
        except Exception:  # PyTorch's analysis takes no tuples, for one
            code = kernel.src.replace("pointer_type", "tt.int_to_ptr")
        kernel._fake_tensor_makes_pointers = "tt.int_to_ptr" in code
    return kernel._fake_tensor_makes_pointers


def _check_pointers(kernel: Any, arguments: dict[str, Any]) -> None:
    for position, value in enumerate(arguments.values()):
        for tensor in tensors_in([value]):
            is_ours = _C.is_fake(tensor) or (tensor.is_cpu and _C.is_computing())
            if tensor.numel() > 0 and not (is_ours and (tensor.is_cuda or tensor.is_pinned())):
                raise ValueError(
                    f"Pointer argument (at {position}) cannot be accessed from Triton "
                    f"(cpu tensor?): {kernel.__name__} got a {type(tensor).__name__} on "
                    f"{tensor.device}"
                )


def interpreted(source: Any, options: dict[str, Any]) -> Any:
    return computed_launches.kernel_for(source, _binding(source.fn)[0], options)


def compute(source: Any, options: dict[str, Any], arguments: dict[str, Any], grid: Any) -> None:
    """Runs Triton's `ASTSource`, and tells the ledgers and the race detector what it touched."""
    kernel = interpreted(source, options)
    _check_pointers(source.fn, arguments)
    values = list(arguments.values())
    if all(grid):
        written = computed_launches.launch(kernel, values, grid)
        if written is None:
            written = [arguments[name] for name in names_written(source.fn, arguments)]
        record_launch(written, tensors_in(values), _cost(source.fn, arguments, grid))


def _cost(kernel: Any, arguments: dict[str, Any], grid: Any) -> Cost:
    if not costs.is_wanted():
        return _FREE
    _C.current_mode().clock.spend_on_host(_SECONDS_TO_BIND)
    return costs.by_sampling(
        kernel, arguments, grid, lambda values: interpreted(*_source_of(kernel, (), values))
    )


def _launch(kernel: Any, arguments: dict[str, Any], grid: Iterable[int]) -> None:
    _check_pointers(kernel, arguments)
    if all(grid):
        written = [arguments[name] for name in names_written(kernel, arguments)]
        if has_made_up_addresses() and _makes_pointers(kernel, arguments):
            written += with_addresses_on_cuda()
        record_launch(written, cost=_cost(kernel, arguments, grid))


def _device_properties(index: int) -> dict[str, int]:
    gpu = torch.cuda.get_device_properties(index)
    return {
        "max_shared_mem": gpu.shared_memory_per_block_optin,
        "max_num_regs": gpu.regs_per_multiprocessor,
        "multiprocessor_count": gpu.multi_processor_count,
        "warpSize": gpu.warp_size,
        "sm_clock_rate": gpu.clock_rate,
        "mem_clock_rate": gpu.memory_clock_rate,
        "mem_bus_width": gpu.memory_bus_width,
    }


def _launcher(source: Any, metadata: Any) -> Function:
    """For a compiled kernel. Its arguments come after the grid and six of the launcher's own."""

    def launch(x: int, y: int, z: int, *rest: Any) -> None:
        arguments = dict(zip(source.fn.arg_names, rest[6:], strict=True))
        if _C.is_computing():
            return compute(source, {"debug": metadata.debug}, arguments, (x, y, z))
        return _launch(source.fn, arguments, (x, y, z))

    return launch


@functools.cache
def driver() -> Any:
    """Triton's own asks torch.cuda for most things, and libcuda for these."""
    from triton.backends.nvidia.driver import CudaDriver

    virtual = object.__new__(CudaDriver)
    super(CudaDriver, virtual).__init__()
    virtual.launcher_cls = _launcher
    # No module, a function, the registers that it uses and spills, and the most threads.
    loaded = None, 1, 32, 0, 1024
    virtual.utils = SimpleNamespace(
        get_device_properties=_device_properties, load_binary=lambda *_: loaded
    )
    return virtual


def _own_copy(kernel: Any, set_up: Function) -> Any:
    """What is compiled or chosen for a virtual GPU stays in a copy, where no real run finds it."""
    copies = vars(kernel).setdefault("_fake_tensor_copies", {})
    key = _C.current_mode().gpu.capability, compiles_kernels()
    if key not in copies:
        set_up(copies.setdefault(key, copy.copy(kernel)))
    return copies[key]


def _with_no_binaries(kernel: Any) -> None:
    kernel.device_caches = defaultdict(kernel.create_binder)


def _binding(kernel: Any) -> tuple[Any, Function]:
    """The backend of the mode's GPU, and Triton's function that gives a launch its types."""
    return _own_copy(kernel, _with_no_binaries).device_caches[0][-2:]


def _source_of(kernel: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A launch's `ASTSource`, and its options for the compiler."""
    from triton import knobs
    from triton.compiler import ASTSource

    backend, bind = _binding(kernel)
    kwargs = kwargs | {"debug": kwargs.get("debug", kernel.debug) or knobs.runtime.debug}
    bound, types, options = bind(*args, **kwargs)
    _, signature, constants, _ = kernel._pack_args(backend, kwargs, bound, types, options)
    return ASTSource(kernel, signature, constants), options


def run(original: Function, self: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
    with resumed_for(*args, *kwargs.values()):
        if not _C.is_faking():
            return original(self, *args, grid=grid, warmup=warmup, **kwargs)
        kernel = _own_copy(self, _with_no_binaries)
        if warmup or (compiles_kernels() and not _C.is_computing()):
            return original(kernel, *args, grid=grid, warmup=warmup, **kwargs)
        for hook in self.pre_run_hooks:
            hook(*args, **kwargs)
        # The other keywords are options of the compiler's.
        bound = self.signature.bind(*args, **{k: kwargs[k] for k in self.arg_names if k in kwargs})
        bound.apply_defaults()
        sizes = grid(bound.arguments) if callable(grid) else grid
        if not _C.is_computing():
            return _launch(self, bound.arguments, sizes)
        # Triton takes the tensors' addresses, which those on cuda refuse in a custom operator.
        args, kwargs = on_host(args), {name: on_host(value) for name, value in kwargs.items()}
        compiled = None
        if compiles_kernels():
            kernel.pre_run_hooks = []
            compiled = original(kernel, *args, grid=grid, warmup=True, **kwargs)
            compiled._init_handles()  # raises if the kernel does not fit the GPU
        compute(*_source_of(self, args, kwargs), bound.arguments, sizes)
        return compiled


def _with_no_timings(tuner: Any) -> None:
    """All configs that build are equally fast, so the first wins. Only that one is compiled."""

    def build(launch: Function, quantiles: Any) -> list[float]:
        if compiles_kernels() and not tuner.has_built:
            launch()
            tuner.has_built = True
        return [0.0] * len(quantiles)

    tuner.cache, tuner.cache_results, tuner.do_bench = {}, False, build


def autotune(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    with resumed_for(*args, *kwargs.values()):
        if not _C.is_faking():
            return original(self, *args, **kwargs)
        tuner = _own_copy(self, _with_no_timings)
        tuner.has_built = False
        compiled = original(tuner, *args, **kwargs)
        self.best_config = tuner.best_config
        return compiled
