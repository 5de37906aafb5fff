"""Lets the workers of a `DataLoader` serve a data set whose tensors are fake.

A worker is outside the mode. PyTorch hands its batches over in shared memory, which only known
values on the CPU can have, so those travel as real tensors, and the others with a description.
"""

from collections.abc import Sequence
from functools import partial
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import Tensor

from .. import _C
from .._core.containers import fakes_in
from .._core.scopes import for_real, resumed
from .._patching.functions import Function


def _collate(original: Function, batch: Sequence[Tensor], **kwargs: Any) -> Tensor:
    if torch.utils.data.get_worker_info() is not None and any(map(_C.is_fake, batch)):
        return torch.stack(list(batch))
    return original(batch, **kwargs)


def _rebuild(
    values: Tensor | None, size: Any, stride: Any, options: dict[str, Any], requires_grad: bool
) -> Tensor:
    with resumed(_C.current_mode() or _C.default_mode()):
        tensor = torch.empty_strided(size, stride, **options)
        return (tensor if values is None else tensor.copy_(values)).requires_grad_(requires_grad)


def _rebuild_shared(
    memory: torch.UntypedStorage, like: Tensor, device: torch.device, offset: int
) -> Tensor:
    storage = torch.empty(memory.nbytes(), dtype=torch.uint8, device=device).untyped_storage()
    _C.share_memory(storage, memory)
    tensor = torch.empty(0, dtype=like.dtype, device=device).set_(
        storage, offset, like.shape, like.stride()
    )
    if isinstance(like, torch.nn.Parameter):
        return torch.nn.Parameter(tensor, like.requires_grad)
    return tensor.requires_grad_(like.requires_grad)


def _reduce_shared(tensor: Tensor) -> Any:
    """As with CUDA's IPC, both processes then see each other's writes."""
    storage = tensor.untyped_storage()
    if _C.shared_memory(storage) is None:
        _C.share_memory(storage, _C.on_host(_C.as_bytes(storage)).untyped_storage().share_memory_())
    like = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
    like = torch.nn.Parameter(like, False) if isinstance(tensor, torch.nn.Parameter) else like
    place = tensor.device, tensor.storage_offset()
    return _rebuild_shared, (
        _C.shared_memory(storage),
        like.requires_grad_(tensor.requires_grad),
        *place,
    )


def _reduce(original: Function, tensor: Tensor) -> Any:
    # PyTorch refuses to send a tensor that is part of a graph.
    if not _C.is_fake(tensor) or not tensor.is_leaf:
        return original(tensor)
    if _C.is_computing() and tensor.layout == torch.strided and tensor.numel():
        return _reduce_shared(tensor)
    values = _C.read(tensor)
    if values is not None and tensor.is_cpu and tensor.layout == torch.strided and tensor.numel():
        # As for real, both processes then see each other's writes.
        memory = _C.shared_memory(tensor.untyped_storage().share_memory_())
        assert memory is not None
        with for_real():
            place = tensor.storage_offset(), tensor.shape, tensor.stride()
            shared = values.new_empty(0).set_(memory, *place)
            torch._C._set_conj(shared, tensor.is_conj())
            torch._C._set_neg(shared, tensor.is_neg())
            return original(shared.requires_grad_(tensor.requires_grad))
    if values is not None:
        with for_real():
            values = values.clone().requires_grad_(tensor.requires_grad and tensor.is_cpu)
            if tensor.is_cpu:
                return original(values)
    dense = torch.empty_like(tensor, device="meta")
    options = {"dtype": tensor.dtype, "device": tensor.device}
    return _rebuild, (values, tuple(dense.shape), dense.stride(), options, tensor.requires_grad)


def next_batch(original: Function, self: Any) -> Any:
    """The thread that pins batches stays in the mode in which it was started."""
    batch = original(self)
    if hasattr(self, "_pin_memory_thread") and not _C.is_faking():
        _C.materialize_all([pair for pair in fakes_in(batch) if _C.has_values(pair[1])], None)
    return batch


def register_collation(collate: Any) -> None:
    by_type = collate.default_collate_fn_map
    by_type[Tensor] = partial(_collate, by_type[Tensor])


def register_reduction(reductions: Any) -> None:
    for kind in (Tensor, torch.nn.Parameter):
        ForkingPickler.register(kind, partial(_reduce, reductions.reduce_tensor))
