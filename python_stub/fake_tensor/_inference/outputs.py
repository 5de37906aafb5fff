"""What a module would return, without running it."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from .. import _C
from .._core.scopes import within
from .._core.subclasses import inner_tensors, rebuilt
from .higher_order import register_kernels
from .specs import TensorSpec
from .untouched import modules_untouched


def _map_tensors(replace: Callable[[Any], Any], tree: Any) -> Any:
    """A copy with what `replace` gives for each tensor and spec, also inside dataclasses."""

    def visit(leaf: Any) -> Any:
        if isinstance(leaf, (torch.Tensor, TensorSpec)):
            return replace(leaf)
        if not dataclasses.is_dataclass(leaf) or isinstance(leaf, (type, nn.Module)):
            return leaf
        mapped = copy.copy(leaf)
        for field in dataclasses.fields(leaf):
            if hasattr(leaf, field.name):
                value = _map_tensors(replace, getattr(leaf, field.name))
                object.__setattr__(mapped, field.name, value)
        return mapped

    return pytree.tree_map(visit, tree)


def _is_pytorchs_fake(tensor: object) -> bool:
    return isinstance(tensor, torch._subclasses.FakeTensor)


def infer_outputs(module: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Gives a `TensorSpec` for each tensor that the call returns, nested as they were returned.

    `module` is a module, also one wrapped by DDP, FSDP2 or `torch.compile`, or any callable.
    Tensors, its own and among the inputs, may be real, meta or fake, and an input may be a
    `TensorSpec`. The call runs on fake copies, and none of them changes.
    """
    if not callable(module):
        raise TypeError(f"infer_outputs: expected a module or a callable, but got {module!r}")
    owner = getattr(module, "__self__", module)
    roots = [owner] if isinstance(owner, nn.Module) else []
    given: list[Any] = []

    def note(leaf: torch.Tensor | TensorSpec) -> torch.Tensor | TensorSpec:
        given.append(leaf)
        return leaf

    _map_tensors(note, (args, kwargs))
    register_kernels()
    run = _C.OutputInference(
        [
            x
            for root in roots
            for own in (*root.parameters(), *root.buffers())
            for x in inner_tensors(own)
        ],
        [x for leaf in given if isinstance(leaf, torch.Tensor) for x in inner_tensors(leaf)],
        [leaf.device for leaf in given if isinstance(leaf, TensorSpec)],
    )

    def fake_copy(leaf: torch.Tensor | TensorSpec) -> torch.Tensor:
        if _is_pytorchs_fake(leaf):
            return TensorSpec.of(leaf).empty()  # type: ignore[arg-type]
        if isinstance(leaf, torch.Tensor):
            return rebuilt(leaf, run.fake_copy)
        return run.empty(leaf.shape, leaf.strides, leaf.dtype, leaf.device)

    def describe(output: torch.Tensor | TensorSpec) -> TensorSpec:
        if isinstance(output, TensorSpec):
            return output
        if output.is_nested and output.layout == torch.jagged:
            output = output.values()
        return dataclasses.replace(
            TensorSpec.of(output), device=run.device_of(inner_tensors(output)[0])
        )

    with within(run, faking=True), modules_untouched(roots):
        args, kwargs = _map_tensors(fake_copy, (args, kwargs))
        return _map_tensors(describe, module(*args, **kwargs))
