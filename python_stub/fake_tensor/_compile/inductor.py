"""Inductor generates its code as on a GPU, and that code runs with the mode's launches.

Nothing is tuned: with no timings, every choice goes to the first candidate.
"""

import contextlib
import functools
import hashlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import torch
from torch._C import DispatchKeySet
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from .. import _C
from .._core.scopes import resumed_for
from .._patching.functions import BUILTINS, Function, answer
from . import costs
from .computed_launches import on_host
from .triton_kernels import compiles_kernels, compute, interpreted, names_written, record_launch

_UNTUNED: dict[str, Any] = dict.fromkeys(
    """shape_padding max_autotune max_autotune_gemm max_autotune_pointwise
    benchmark_fusion benchmark_combo_kernel triton.multi_kernel
    use_static_cuda_launcher dynamic_scale_rblock bundle_triton_into_fx_graph_cache
    autotune_local_cache autotune_remote_cache bundled_autotune_remote_cache
    fx_graph_remote_cache""".split(),
    False,
)
_UNTUNED["compile_threads"] = 1  # other threads and processes are not in the mode
_UNTUNED["benchmark_harness"] = False  # so the code differs from any that a real run has loaded
_TAG = "fake_tensor:"
_SECONDS_A_CALL, _SECONDS_AN_INPUT = 60e-6, 1.5e-6


def _works_on_host_data(graph: Any, inputs: Sequence[Any]) -> bool:
    """Its results must be known, and those of a compiled kernel would not be."""
    from torch._inductor.virtualized import V

    values = pytree.tree_leaves([node.meta.get("example_value") for node in graph.graph.nodes])
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    is_on_host = bool(tensors) and all(x.is_cpu and not x.requires_grad for x in tensors)
    has_weights = any(isinstance(x, torch.nn.Parameter) for x in inputs)
    return is_on_host and not has_weights and V.aot_compilation is not True


def _stamp_of_other_code(graph: Any, inputs: Sequence[Any]) -> str:
    """Inductor's keys lack the code of custom operators and subclasses, and would hide an edit."""
    graphs = (each.graph for each in graph.modules() if isinstance(each, torch.fx.GraphModule))
    targets = (node.target for each in graphs for node in each.nodes)
    is_custom = any(
        isinstance(x, torch._ops.OpOverload | torch._ops.OpOverloadPacket)
        and not str(x).startswith("aten.")
        for x in targets
    )
    if not (is_custom or any(map(is_traceable_wrapper_subclass, inputs))):
        return ""
    modules = (x for name, x in list(sys.modules.items()) if not name.startswith("torch."))
    files = {vars(x).get("__file__") for x in modules if isinstance(x, ModuleType)}
    stamps = [
        os.path.getmtime(file) if "-packages" in file else Path(file).read_bytes()
        for file in sorted(x for x in files if isinstance(x, str) and os.path.isfile(x))
        if not file.startswith(os.path.dirname(os.__file__)) or "-packages" in file
        if "torchinductor_" not in file
    ]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()


def compile_graph(original: Function, model_: Any, example_inputs_: Any, **options: Any) -> Any:
    """The tag goes into the keys of Inductor's caches, so no real run finds these graphs."""
    config: Any = torch.compiler.config
    tag = config.cache_key_tag
    with resumed_for(*example_inputs_):
        if not _C.is_faking() or tag.startswith(_TAG):
            return original(model_, example_inputs_, **options)
        if not _C.is_computing() and _works_on_host_data(model_, example_inputs_):
            return model_.forward
        options["config_patches"] = (options["config_patches"] or {}) | _UNTUNED
        with config.patch(cache_key_tag=_TAG + tag + _stamp_of_other_code(model_, example_inputs_)):
            return original(model_, example_inputs_, **options)


@contextlib.contextmanager
def while_compiling(original: Function, self: Any, trigger: Any, *args: Any) -> Iterator[None]:
    """For the block around each compilation. Its callbacks would not outlast a reset of Dynamo."""
    before = _C.is_compiling()
    _C.set_compiling(before or trigger.name in ("DYNAMO", "LAZY_BACKWARD"))
    try:
        with original(self, trigger, *args):
            yield
    finally:
        _C.set_compiling(before)


def _current_gpu() -> tuple[str, int, bool] | None:
    gpu = _C.is_faking() and _C.current_mode().gpu
    return (gpu.name, gpu.capability, _C.is_computing()) if gpu else None


def _add_gpu_guard(gpu: tuple[str, int, bool], builder: Any, _guard: Any) -> None:
    names = {"is_same_gpu": lambda: _current_gpu() == gpu}
    reason = [f"the mode's GPU is {gpu}"]
    builder.add_python_lambda_leaf_guard_to_root(
        ["is_same_gpu()"], reason, names, is_epilogue=False
    )


def guard_on_gpu(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    """Dynamo then compiles again for another GPU or kind of mode, and for a run outside a mode."""
    from torch._dynamo.guards import install_guard
    from torch._dynamo.source import GlobalStateSource

    if gpu := _current_gpu():
        install_guard(GlobalStateSource().make_guard(functools.partial(_add_gpu_guard, gpu)))
    return original(self, *args, **kwargs)


def serialize_guards(
    original: Function, self: Any, builder: Any, sorted_guards: list[Any], output_graph: Any
) -> Any:
    """A precompiled function is saved for a real GPU, where this package need not be installed."""
    theirs = [x for x in sorted_guards if getattr(x.create_fn, "func", None) is not _add_gpu_guard]
    keys_of, ours = torch._C._dispatch_keys, DispatchKeySet.from_raw_repr(_C.keys_to_hide(False))
    with mock.patch.object(torch._C, "_dispatch_keys", lambda tensor: keys_of(tensor) - ours):
        return original(self, builder, theirs, output_graph)


def choose_first(original: Function, self: Any, name: str, choices: Any, *a: Any, **k: Any) -> Any:
    if _C.is_faking():
        choices = [choice for choice in choices if choice is not None][:1]
    return original(self, name, choices, *a, **k)


def _build(kernel: Any, stream: int) -> None:
    """Compiles the first config that fits the GPU. AOTInductor then finds its binary."""
    trial = object.__new__(type(kernel))
    for config in (configs := kernel.configs or [each.config for each in kernel.compile_results]):
        vars(trial).update(vars(kernel), configs=[config], compile_results=[], launchers=[])
        try:
            trial._precompile_worker()
            trial._make_launchers()
        except RuntimeError:
            if config is configs[-1]:
                raise
        else:
            break
    if trial.launchers[0].store_cubin:
        trial.save_gpu_kernel(stream, trial.launchers[0])
        kernel.cuda_kernel_saved = True


def _first_config(kernel: Any) -> Any:
    return kernel.configs[0] if kernel.configs else kernel.compile_results[0].config


def _written_by(kernel: Any, args: Sequence[Any]) -> list[Any]:
    """A launch leaves out constants, so tensors are matched with the pointers in the signature."""
    signature = kernel.triton_meta["signature"]
    tensors = [value for value in args if isinstance(value, torch.Tensor)]
    pointers = [name for name, kind in signature.items() if str(kind).startswith("*")]
    if len(pointers) != len(tensors):
        return list(args)
    given = dict(zip(pointers, tensors, strict=True))
    # Inductor names its own pointers for what it does with them, except in templates.
    if kernel.custom_kernel or any(name.startswith("arg_") for name in pointers):
        numbers = {name: 2.0 if str(kind)[0] == "f" else 2 for name, kind in signature.items()}
        known = numbers | kernel.triton_meta["constants"] | _first_config(kernel).kwargs | given
        written = names_written(kernel.fn, {name: known.get(name) for name in kernel.fn.arg_names})
    else:
        written = {name for name in pointers if not name.startswith("in_ptr")}
    return [given[name] for name in given if name in written or name in kernel.mutated_arg_names]


def _bound(kernel: Any, args: Sequence[Any]) -> tuple[Any, dict[str, Any], dict[str, Any], Any]:
    """Triton's `ASTSource` with the first config, the options, the arguments and the grid.

    A launch leaves out constexprs, and may add sizes for the grid.
    """
    from triton.compiler import ASTSource

    config, meta = _first_config(kernel), kernel.triton_meta
    launch = {"num_warps": config.num_warps, "num_stages": config.num_stages}
    constants = {name: launch[name] for name in launch if name in kernel.fn.arg_names}
    constants |= meta["constants"] | config.kwargs
    args, grid = kernel._interpret_args_grid(args, config)
    constexprs = {each.name for each in kernel.fn.params if each.is_constexpr}
    passed = [name for name in meta["signature"] if name not in constexprs]
    given = constants | dict(zip(passed, args, strict=True))
    source = ASTSource(kernel.fn, meta["signature"], constants)
    checks_indices = kernel.inductor_meta.get("assert_indirect_indexing", True)
    options = {"debug": checks_indices, "sanitize_overflow": False}
    return source, options, {name: given[name] for name in kernel.fn.arg_names}, grid


def _cost(kernel: Any, args: Sequence[Any]) -> costs.Cost:
    if not costs.is_wanted():
        return costs.Cost()
    if kernel.custom_kernel or any(name.startswith("arg_") for name in kernel.fn.arg_names):
        source, options, arguments, grid = _bound(kernel, args)
        return costs.by_sampling(kernel.fn, arguments, grid, lambda _: interpreted(source, options))
    key = tuple(x.shape if isinstance(x, torch.Tensor) else x for x in args)
    return costs.remembered(
        kernel, key, lambda: costs.of_generated(kernel.fn.src, _bound(kernel, args)[2])
    )


def call_graph(original: Function, self: Any, inputs: Sequence[Any]) -> Any:
    """The host first checks Dynamo's guards, and the sizes of each input."""
    if _C.is_faking() and costs.is_wanted():
        _C.current_mode().clock.spend_on_host(_SECONDS_A_CALL + _SECONDS_AN_INPUT * len(inputs))
    return original(self, inputs)


def run_kernel(original: Function, self: Any, *args: Any, stream: int, **kwargs: Any) -> Any:
    if not _C.is_faking():
        return original(self, *args, stream=stream, **kwargs)
    if self.inductor_meta.get("store_cubin") or (compiles_kernels() and "built" not in vars(self)):
        with torch._inductor.config.patch(_UNTUNED):
            _build(self, stream)
        self.built = True
    if _C.is_computing():
        return compute(*_bound(self, args))
    return record_launch(_written_by(self, args), cost=_cost(self, args))


def load_cpp_kernel(original: Function, self: Any, argtypes: list[str], source_code: str) -> Any:
    """Inductor shares a module among equal graphs, so real tensors may come to this one later."""
    if not _C.is_faking():
        return original(self, argtypes, source_code)

    @functools.cache
    def compiled() -> Function:
        kernel = original(self, argtypes, source_code)
        return kernel.result() if hasattr(kernel, "result") else kernel

    def launch(*args: Any) -> None:
        if _C.is_computing():
            return compiled()(*on_host(args))
        if not (_C.is_faking() or any(map(_C.is_fake, args))):
            return compiled()(*args)
        return record_launch(
            value for kind, value in zip(argtypes, args, strict=True) if "const" not in kind
        )

    return launch


def allocate(device: str, **options: Any) -> Function:
    """Generated code calls the allocators directly."""

    def empty(sizes: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            return torch.empty_strided(sizes, strides, dtype=dtype, device=device, **options)

    return answer(empty)


def load_module(original: Function, *args: Any, **kwargs: Any) -> Any:
    """Only code that a mode loads gets fake CPU memory. Other code has real kernels to fill it."""
    module = original(*args, **kwargs)
    for name, pinned in (("empty_strided_cpu", False), ("empty_strided_cpu_pinned", True)):
        if _C.is_faking() and isinstance(real := vars(module).get(name), BUILTINS):
            setattr(module, name, functools.partial(allocate("cpu", pin_memory=pinned), real))
    return module


def reinterpret(original: Function, tensor: Any, sizes: Any, strides: Any, offset: int = 0) -> Any:
    return (_C.reinterpret if _C.is_fake(tensor) else original)(tensor, sizes, strides, offset)
