"""A Triton launch does nothing, and the tensors that it writes become unknown."""

import copy
import functools
import weakref
from collections import defaultdict
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .. import _C
from .._core.scopes import resumed_for
from .._patching.functions import Function
from .._tensors.pointers import has_made_up_addresses, with_addresses_on_cuda

compiling_modes: weakref.WeakSet[_C.Mode] = weakref.WeakSet()
"""Those with `compile_kernels=True`."""


def compiles_kernels() -> bool:
    return _C.current_mode() in compiling_modes


def record_launch(written: Iterable[Any]) -> None:
    """Like a real launch, it goes unseen by autograd and by PyTorch's modes."""
    # A descriptor for the tensor memory accelerator has its tensor as `base`.
    leaves = (getattr(leaf, "base", leaf) for leaf in pytree.tree_leaves(list(written)))
    if not (tensors := [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]):
        return
    with (
        torch._C.DisableTorchFunction(),
        torch._C._DisableTorchDispatch(),
        torch._C._AutoDispatchBelowADInplaceOrView(),
    ):
        torch.ops.fake_tensor.compiled_kernel.default(tensors, [])


_written_names: weakref.WeakKeyDictionary[Any, dict[Any, set[str]]] = weakref.WeakKeyDictionary()


def names_written(kernel: Any, arguments: dict[str, Any]) -> set[str]:
    """PyTorch follows the stores in the kernel's code. Where it cannot, all are written."""
    from torch._higher_order_ops import triton_kernel_wrap as wrap

    leaves = pytree.tree_leaves(list(arguments.values()))
    if len(leaves) != len(arguments) or any(hasattr(leaf, "block_shape") for leaf in leaves):
        return set(arguments)  # the analysis does not see into tuples and descriptors
    key = tuple(
        repr(value) if parameter.is_constexpr else getattr(value, "dtype", type(value))
        for parameter, value in zip(kernel.params, arguments.values(), strict=True)
    )
    known = _written_names.setdefault(kernel, {})
    if key not in known:
        accesses = wrap.identify_accessed_tensors(kernel, dict(arguments), {})
        known[key] = {write.name for write in accesses.read_writes.writes}
    return known[key]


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


def _launch(kernel: Any, arguments: dict[str, Any], grid: Iterable[int]) -> None:
    for position, value in enumerate(arguments.values()):
        for tensor in pytree.tree_leaves(value):
            if isinstance(tensor, torch.Tensor) and tensor.numel() > 0:
                if not (_C.is_fake(tensor) and (tensor.is_cuda or tensor.is_pinned())):
                    raise ValueError(
                        f"Pointer argument (at {position}) cannot be accessed from Triton "
                        f"(cpu tensor?): {kernel.__name__} got a {type(tensor).__name__} on "
                        f"{tensor.device}"
                    )
    if all(grid):
        written = [arguments[name] for name in names_written(kernel, arguments)]
        if has_made_up_addresses() and _makes_pointers(kernel, arguments):
            written += with_addresses_on_cuda()
        record_launch(written)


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


def _launcher(source: Any, _metadata: Any) -> Function:
    """For a compiled kernel. Its arguments come after the grid and six of the launcher's own."""

    def launch(x: int, y: int, z: int, *rest: Any) -> None:
        _launch(source.fn, dict(zip(source.fn.arg_names, rest[6:], strict=True)), (x, y, z))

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


def run(original: Function, self: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
    with resumed_for(*args, *kwargs.values()):
        if not _C.is_faking():
            return original(self, *args, grid=grid, warmup=warmup, **kwargs)
        if warmup or compiles_kernels():
            kernel = _own_copy(self, _with_no_binaries)
            return original(kernel, *args, grid=grid, warmup=warmup, **kwargs)
        for hook in self.pre_run_hooks:
            hook(*args, **kwargs)
        # The other keywords are options of the compiler's.
        bound = self.signature.bind(*args, **{k: kwargs[k] for k in self.arg_names if k in kwargs})
        bound.apply_defaults()
        _launch(self, bound.arguments, grid(bound.arguments) if callable(grid) else grid)
        return None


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
