"""Blueprints of a call's tensors, from which each run builds fresh twins, real or fake."""

from dataclasses import dataclass

import torch
from torch.nn.utils.rnn import PackedSequence


def map_leaves(kind, function, value):
    """Applies `function` to each `kind` in nested containers (much faster than a pytree)."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, PackedSequence):  # its batch sizes are always real and on the CPU
        return tuple.__new__(PackedSequence, (map_leaves(kind, function, value.data), *value[1:]))
    if type(value) in (list, tuple):
        return type(value)([map_leaves(kind, function, item) for item in value])
    if isinstance(value, dict):
        return {key: map_leaves(kind, function, item) for key, item in value.items()}
    return value


def leaves(kind, value):
    found = []
    map_leaves(kind, found.append, value)
    return found


def dtype_name(dtype):
    return str(dtype).removeprefix("torch.")


@dataclass(eq=False, repr=False)
class Blueprint:
    memory: torch.Tensor  # the whole storage, flat; one object for all tensors that share it
    sizes: tuple
    strides: tuple
    offset: int
    conj: bool
    neg: bool
    requires_grad: bool
    stays_on_cpu: bool = False
    on_second_gpu: bool = False

    def view_of(self, memory):
        tensor = memory.as_strided(self.sizes, self.strides, self.offset)
        tensor = tensor.conj() if self.conj else tensor
        tensor = torch._neg_view(tensor) if self.neg else tensor
        return tensor.detach().requires_grad_(self.requires_grad)

    def __repr__(self):
        text = f"{dtype_name(self.memory.dtype)}{list(self.sizes)}"
        if self.strides != torch.empty(self.sizes, device="meta").stride():
            text += f":{list(self.strides)}"
        marks = {f"+{self.offset}": self.offset, "+conj": self.conj, "+neg": self.neg}
        marks["@cpu"] = self.stays_on_cpu
        return (text + "".join(mark for mark, shown in marks.items() if shown)).replace(" ", "")


def blueprints(value, *, grad=True):
    """`value` with a blueprint for each real dense tensor. Identity and aliasing are kept."""
    memories, made = {}, {}

    def blueprint(tensor):
        if id(tensor) not in made:
            key = (torch._C._storage_address(tensor), tensor.dtype)
            if key not in memories:
                memories[key] = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())
            made[id(tensor)] = Blueprint(
                memories[key],
                tuple(tensor.shape),
                tensor.stride(),
                tensor.storage_offset(),
                tensor.is_conj(),
                tensor.is_neg(),
                grad and tensor.requires_grad,
            )
        return made[id(tensor)]

    return map_leaves(torch.Tensor, blueprint, value)


def twins(value, device="cpu", *, with_values):
    """`value` with a new tensor for each blueprint: fake inside a mode, and real outside."""
    memories, made = {}, {}

    def twin(blueprint):
        if blueprint not in made:
            source = blueprint.memory
            if id(source) not in memories:
                where = "cuda:1" if blueprint.on_second_gpu else device
                where = "cpu" if blueprint.stays_on_cpu else where
                memory = torch.empty(source.numel(), dtype=source.dtype, device=where)
                has_values = with_values or (where == "cpu" != device and not source.is_meta)
                memories[id(source)] = memory.copy_(source) if has_values else memory
            made[blueprint] = blueprint.view_of(memories[id(source)])
        return made[blueprint]

    return map_leaves(Blueprint, twin, value)
