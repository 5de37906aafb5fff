"""Tensors that wrap others, such as `DTensor`, torchao's and jagged nested tensors."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


def is_wrapper(tensor: object) -> bool:
    return type(tensor) not in (Tensor, nn.Parameter) and hasattr(tensor, "__tensor_flatten__")


def _attributes(wrapper: Any) -> dict[str, Any]:
    return {name: getattr(wrapper, name) for name in wrapper.__tensor_flatten__()[0]}


def inner_tensors(tensor: Tensor) -> list[Tensor]:
    """The plain tensors that hold its data. A plain tensor is its own."""
    if not is_wrapper(tensor):
        return [tensor]
    inside = (x for x in _attributes(tensor).values() if isinstance(x, Tensor))
    return [plain for x in inside for plain in inner_tensors(x)]


def rebuilt(tensor: Any, replace: Callable[[Tensor], Tensor]) -> Tensor:
    """A wrapper like this one, around what `replace` gives for each of its plain tensors."""
    if not is_wrapper(tensor):
        return replace(tensor)
    inside = {
        name: rebuilt(x, replace) if isinstance(x, Tensor) else x
        for name, x in _attributes(tensor).items()
    }
    if tensor.is_nested:  # its ragged size belongs to its offsets
        from torch.nested._internal.nested_tensor import _tensor_symint_registry as sizes

        ragged = "_lengths" if "_lengths" in inside else "_offsets"
        sizes[inside[ragged]] = tensor.shape[tensor._ragged_idx]
    with torch.no_grad():
        context = tensor.__tensor_flatten__()[1]
        return type(tensor).__tensor_unflatten__(inside, context, tensor.shape, tensor.stride())


def follow_inner_device(wrapper: Tensor) -> None:
    """A wrapper keeps the device that its tensors had when it was made."""
    if is_wrapper(wrapper) and wrapper.device != inner_tensors(wrapper)[0].device:
        new = rebuilt(wrapper, lambda plain: plain)
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            wrapper.data = new
        vars(wrapper).update(vars(new))
