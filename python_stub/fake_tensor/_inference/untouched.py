"""Lets output inference call modules and leave them as they were.

The C++ library keeps their tensors from changing. This covers what only Python sees: attributes
that `forward` assigns, and wrappers that would talk to other ranks or compile.
"""

import contextlib
import copy
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from .._patching.functions import Function
from .._patching.lifetimes import during_inference


class _Runs(threading.local):
    def __init__(self) -> None:
        self.open: list[_Run] = []


_runs = _Runs()


class _Run:
    def __init__(self, undo: contextlib.ExitStack) -> None:
        self._undo = undo
        self._seen: set[int] = set()

    def protect(self, module: nn.Module) -> None:
        if id(module) in self._seen:
            return
        parts = [part for part in module.modules() if id(part) not in self._seen]
        self._seen.update(map(id, parts))
        for part in parts:
            if not isinstance(part, torch.jit.ScriptModule):
                self._remember(part)
        for part in parts:
            if isinstance(part, torch.jit.ScriptModule):
                self._remember_script(part)
            elif isinstance(part, nn.parallel.DistributedDataParallel):
                _bypass_ddp(part)
            elif hasattr(type(part), "_get_fsdp_state"):
                _bypass_fsdp(part)
            else:
                _replace_pytorchs_fakes(part)

    def _remember(self, module: nn.Module) -> None:
        # A lazy module changes its own class, and that of its tensors.
        for owner in (module, *module._parameters.values(), *module._buffers.values()):
            if owner is module or (isinstance(owner, torch.Tensor) and nn.parameter.is_lazy(owner)):
                self._undo.callback(_put_class_back, owner, type(owner))
        for value in (vars(module), *vars(module).values()):
            if isinstance(value, (dict, list, set)):
                self._undo.callback(_refill, value, copy.copy(value))

    def _remember_script(self, module: torch.jit.ScriptModule) -> None:
        for name, tensor in module.named_buffers(recurse=False):
            self._undo.callback(setattr, module, name, tensor)


def _put_class_back(owner: Any, before: type) -> None:
    if type(owner) is not before:
        object.__setattr__(owner, "__class__", before)


def _refill(container: Any, before: Any) -> None:
    def items(of: Any) -> list[int]:
        return [id(item) for item in (*of, *(of.values() if isinstance(of, dict) else ()))]

    if items(container) == items(before):
        return
    container.clear()
    (container.extend if isinstance(container, list) else container.update)(before)


def _replace_pytorchs_fakes(module: nn.Module) -> None:
    for store in (module._parameters, module._buffers):
        for name, old in store.items():
            if isinstance(old, torch._subclasses.FakeTensor):
                store[name] = torch.empty_strided(  # type: ignore[assignment]
                    old.shape, old.stride(), dtype=old.dtype, device=old.device
                )


def _moved(tree: Any, device: torch.device) -> Any:
    return pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), tree)


def _cast(tree: Any, dtype: torch.dtype | None) -> Any:
    def cast(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(dtype) if dtype is not None and tensor.is_floating_point() else tensor

    return pytree.tree_map_only(torch.Tensor, cast, tree)


def _bypass_ddp(ddp: Any) -> None:
    def forward(*args: Any, **kwargs: Any) -> Any:
        if ddp.device_ids:
            args, kwargs = _moved((args, kwargs), torch.device(ddp.device_type, ddp.device_ids[0]))
        return ddp.module(*args, **kwargs)

    vars(ddp)["forward"] = forward


def _gathered(shard: Any, device: torch.device) -> nn.Parameter:
    """The parameter as FSDP2's all-gather would give it."""
    dtype = shard.sharded_param.dtype
    if dtype.is_floating_point:
        dtype = shard.mp_policy.param_dtype or dtype
    whole = torch.empty(shard._orig_size, dtype=dtype, device=device)
    if shard.is_dtensor:
        # Tensor parallelism still splits it.
        spec = shard._unsharded_dtensor_spec
        whole = torch.distributed.tensor.DTensor.from_local(
            whole, spec.mesh, spec.placements, shape=spec.shape, stride=spec.stride
        )
    return nn.Parameter(whole, requires_grad=shard.sharded_param.requires_grad)


def _bypass_fsdp(module: Any) -> None:
    """FSDP2's hooks keep buffers and streams for later calls, so plain casts take their place."""
    state = module._get_fsdp_state()
    policy = state._mp_policy
    # Before torch 2.12 there is at most one group.
    groups = getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group]
    for group in filter(None, groups):
        for shard in group.fsdp_params:
            info = shard._module_info
            whole = _gathered(shard, state._device)
            owners = (info.module, *info.shared_modules)
            for owner, name in zip(
                owners, (info.param_name, *info.shared_param_names), strict=True
            ):
                owner._parameters[name] = whole

    def before(_module: nn.Module, args: Any, kwargs: Any) -> Any:
        inputs = (args, kwargs)
        if state._device.type != "cpu" and state._is_root is not False:
            inputs = _moved(inputs, state._device)
        return _cast(inputs, policy.param_dtype if policy.cast_forward_inputs else None)

    def after(_module: nn.Module, _args: Any, output: Any) -> Any:
        return _cast(output, policy.output_dtype)

    for hooks, handle, hook in (
        (module._forward_pre_hooks, state._pre_forward_hook_handle, before),
        (module._forward_hooks, state._post_forward_hook_handle, after),
    ):
        for own in getattr(handle, "handles", [handle]):
            if own.id in hooks:
                hooks[own.id] = hook


def call_module(original: Function, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    if _runs.open:
        _runs.open[-1].protect(module)
    return original(module, *args, **kwargs)


@contextlib.contextmanager
def modules_untouched(roots: Sequence[nn.Module]) -> Iterator[None]:
    """Undoes what happens to these modules, and to any that this thread calls meanwhile."""
    with contextlib.ExitStack() as undo:
        undo.enter_context(torch.compiler.set_stance("force_eager"))
        # TorchScript would keep a plan that is specialised to the fake copies.
        undo.enter_context(torch.jit.optimized_execution(False))
        undo.enter_context(during_inference())
        run = _Run(undo)
        _runs.open.append(run)
        undo.callback(_runs.open.pop)
        for root in roots:
            run.protect(root)
        yield
