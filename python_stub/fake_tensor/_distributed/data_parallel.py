"""The parts of `DataParallel` and `DistributedDataParallel` that go around the dispatcher."""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _C
from .._patching.functions import Function


def _to(tensor: Tensor, index: int) -> Tensor:
    return tensor.to("cpu") if index < 0 else tensor.to(f"cuda:{index}", non_blocking=True)


def broadcast(tensor: Tensor, devices: Sequence[int]) -> list[Tensor]:
    return [_to(tensor, index) for index in devices]


def broadcast_coalesced(
    tensors: Sequence[Tensor], devices: Sequence[int], _buffer_size: int
) -> list[list[Tensor]]:
    if any(tensor.get_device() != devices[0] for tensor in tensors):
        raise RuntimeError(f"All tensors must be on devices[0]: {devices[0]}")
    return [[_to(tensor, index) for tensor in tensors] for index in devices]


def scatter(
    tensor: Tensor, devices: Sequence[int], sizes: Sequence[int] | None, dim: int, _streams: Any
) -> list[Tensor]:
    if not devices:
        raise RuntimeError("Expected at least one device to scatter to")
    if sizes is not None and len(sizes) != len(devices):
        raise RuntimeError(
            f"scatter: expected devices and chunk_sizes of the same length, but got {devices} "
            f"and {sizes}"
        )
    chunks = tensor.chunk(len(devices), dim) if sizes is None else tensor.split(list(sizes), dim)
    return [_to(chunk, index) for chunk, index in zip(chunks, devices, strict=False)]


def gather(tensors: Sequence[Tensor], dim: int, destination: int) -> Tensor:
    if not tensors or not all(tensor.is_cuda for tensor in tensors):
        devices = [str(tensor.device) for tensor in tensors]
        raise RuntimeError(f"gather: expected one or more CUDA tensors, but got devices {devices}")
    return torch.cat([_to(tensor, destination) for tensor in tensors], dim)


def _is_fake_group(group: Any) -> bool:
    return _C.is_faking() and torch.distributed.get_backend(group) == "fake"


def verify(original: Function, group: Any, tensors: Any, *args: Any) -> None:
    """The check reads raw memory, and a "fake" group has no other ranks to compare shapes with."""
    if not _is_fake_group(group):
        original(group, tensors, *args)


def _keep_gradients(group: Any, bucket: Any) -> torch.futures.Future[Tensor]:
    """The futures of a "fake" group lack the tensors that DDP expects of them."""
    torch.distributed.all_reduce(
        bucket.buffer(), torch.distributed.ReduceOp.AVG, group, async_op=True
    )
    future: torch.futures.Future[Tensor] = torch.futures.Future()
    future.set_result(bucket.buffer())
    return future


def init_ddp(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
    original(self, *args, **kwargs)
    if not _is_fake_group(self.process_group):
        return
    if self.find_unused_parameters or self.static_graph:
        # The ranks would agree on the unused parameters through raw memory.
        self.require_backward_grad_sync = False
        self._static_graph_delay_allreduce_enqueued = True

    # Not before the first call, since DDP takes only one hook and the user may have their own.
    def add_hook(ddp: Any, _inputs: Any) -> None:
        once.remove()
        if not ddp._comm_hooks:
            torch.distributed._register_comm_hook(ddp.reducer, ddp.process_group, _keep_gradients)

    once = self.register_forward_pre_hook(add_hook)


def all_gather(original: Function, self: Any, output: Any, input: Any, **kwargs: Any) -> Any:
    """PyTorch's splits dimension 0. NCCL takes any shape, and SyncBatchNorm relies on that."""
    if _C.is_fake(output) and output.numel() == self.size() * input.numel():
        output, input = output.view(-1), input.reshape(-1)
    return original(self, output, input, **kwargs)


def reduce(original: Function, self: Any, tensors: Any, op: Any) -> Any:
    """DDP's communication hooks take the tensors out of the future."""
    work = original(self, tensors, op)
    return (
        sys.modules[original.__module__].FakeWork(tensors)
        if any(map(_C.is_fake, tensors))
        else work
    )


def reduce_scatter(original: Function, self: Any, output: Any, input: Any, **kwargs: Any) -> Any:
    """As in `all_gather`, NCCL only counts the elements."""
    if _C.is_fake(output) and input.numel() == self.size() * output.numel():
        output, input = output.view(-1), input.reshape(-1)
    return original(self, output, input, **kwargs)
