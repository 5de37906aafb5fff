"""What torchvision needs in order to run on the virtual machine."""

from typing import Any

import torch
from torch.utils import _pytree as pytree

from .. import _C
from .._core.scopes import for_real
from .._patching.functions import Function
from .tracers import sizes_at_most


def nms(original: Function, dets: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """Every detector calls it, and its fake kernel does not say how many boxes it can keep."""
    with sizes_at_most(dets.size(0)):
        return original(dets, *args, **kwargs)


def nms_by_class(original: Function, boxes: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """For many boxes it loops over their classes, and each box would be assumed to have its own."""
    if torch.compiler.is_compiling() or not _C.is_fake(boxes) or _C.is_computing():
        return original(boxes, *args, **kwargs)
    from torchvision.ops.boxes import _batched_nms_coordinate_trick

    return _batched_nms_coordinate_trick(boxes, *args, **kwargs)


def decode(original: Function, *args: Any, **kwargs: Any) -> Any:
    if torch.compiler.is_compiling() or not _C.fakes_cpu():
        return original(*args, **kwargs)
    args, kwargs = pytree.tree_map_only(_C.is_fake, _C.materialize, (args, kwargs))
    with for_real():
        return original(*args, **kwargs)
