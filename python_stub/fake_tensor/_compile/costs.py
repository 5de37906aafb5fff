"""What a Triton launch costs: the bytes that it touches, and its matrix products."""

import dataclasses
import math
import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _C
from .._core.scopes import for_real
from .._patching.functions import Function
from .computed_launches import map_tensors, tensors_in

_MOST_INTEGERS_READ = 2**16
_MOST_COSTS_KEPT = 256
_BY_BITS = {8: torch.int8, 16: torch.float16, 32: torch.float32, 64: torch.float64}

uninterpreted: set[str] = set()
"""The names of the kernels whose cost is only the size of their tensors."""


class Cost(NamedTuple):
    bytes: float = 0.0
    flops: float = 0.0
    dtype: torch.dtype = torch.float32
    """Of the factors."""


@dataclasses.dataclass(frozen=True)
class _Pointer:
    """All that Triton asks of a tensor."""

    address: int
    dtype: torch.dtype

    def data_ptr(self) -> int:
        return self.address


def is_wanted() -> bool:
    return _C.current_mode().has_clock


def _size(tensor: Tensor) -> int:
    return min(tensor.numel() * tensor.element_size(), tensor.untyped_storage().nbytes())


def remembered(kernel: Any, key: Hashable, find: Callable[[], Cost]) -> Cost:
    known: dict[Hashable, Cost] = vars(kernel).setdefault("_fake_tensor_costs", {})
    if key not in known:
        if len(known) >= _MOST_COSTS_KEPT:
            known.clear()
        known[key] = find()
    return known[key]


def of_whole_tensors(values: Sequence[Any]) -> Cost:
    return Cost(sum(map(_size, tensors_in(values))))


def of_generated(source: str, arguments: dict[str, Any]) -> Cost:
    """Each load or store in a loop nest of Inductor's takes one element for each point of it."""
    lengths = [value for name, value in arguments.items() if name.endswith("numel")]
    points = math.prod(lengths) if lengths else math.inf
    uses = Counter(re.findall(r"tl\.(load|store|atomic)\w*\((\w+) \+", source))
    total = 0.0
    for name, tensor in arguments.items():
        if isinstance(tensor, Tensor):
            counts = [count for (_, pointer), count in uses.items() if pointer == name]
            each = points * tensor.element_size()
            touched = [min(count * each, _size(tensor)) for count in counts]
            total += sum(touched) if touched else _size(tensor)
    return Cost(total)


def _integers(name: str, tensor: Tensor, arguments: dict[str, Any]) -> Any:
    """The values that may decide how long a loop runs, as an array, if they are known."""
    is_small = 0 < tensor.numel() <= _MOST_INTEGERS_READ and tensor.is_contiguous()
    if tensor.dtype not in (torch.int32, torch.int64) or not is_small:
        return None
    if not name.endswith("_NUM_BLKS"):
        values = _C.read(tensor)
    elif _C.has_values(tensor):  # flex attention's mask, which is worth any work
        values = _C.values_to_save("flex_attention", name, tensor)
    else:  # it is taken to be causal
        blocks = (arguments[name.replace("NUM_BLKS", "IDX")].shape[-1] + 1) // 2
        with for_real():
            values = torch.tensor([blocks * ("FULL" not in name)], dtype=tensor.dtype, device="cpu")
    with for_real():
        return None if values is None else values.numpy().ravel()


def by_sampling(kernel: Any, arguments: dict[str, Any], grid: Any, interpreted: Function) -> Cost:
    """`interpreted` takes the arguments, and gives the interpreter's `Kernel` for them."""
    from .interpreter.sampling import ADDRESS_BITS

    tensors: dict[int, Tensor] = {}

    def stand_in(tensor: Tensor) -> _Pointer:
        tensors[len(tensors) + 1] = tensor
        return _Pointer(len(tensors) << ADDRESS_BITS, tensor.dtype)

    values, known = {}, {}
    for name, value in arguments.items():
        values[name] = map_tensors(stand_in, value)
        if isinstance(value, Tensor) and (found := _integers(name, value, arguments)) is not None:
            known[len(tensors)] = found
    sizes = {number: _size(tensor) for number, tensor in tensors.items()}
    grid = tuple(int(size) for size in (*grid, 1, 1)[:3])
    numbers = repr([value for value in values.values() if not isinstance(value, float)])
    key = numbers, grid, *sizes.values(), *(each.tobytes() for each in known.values())

    def sample() -> Cost:
        try:
            sampler, factor = interpreted(values).sample(list(values.values()), known, grid)
        except Exception:
            # The kernel gets zeros, on which it may well fail, even if the real one does not.
            uninterpreted.add(kernel.__name__)
            return of_whole_tensors(list(arguments.values()))
        # What is touched again comes from the cache.
        touched = (min(factor * n, sizes[at]) for (at, _), n in sampler.memory.bytes.items() if n)
        return Cost(sum(touched), factor * sampler.flops, _BY_BITS[sampler.factor_bits])

    return remembered(kernel, key, sample)
