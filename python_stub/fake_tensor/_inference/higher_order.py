"""How output inference calls operators such as `torch.cond`, which dispatch in Python.

PyTorch's own kernels expect functions that Dynamo has traced, with their closures made arguments
and their results flattened. Output inference compiles nothing, so these call the functions as is.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from .. import _C
from .._core.errors import UnknownValueError
from .specs import TensorSpec

_Function = Callable[..., Any]
# A thread has this key only during output inference.
_KEY = torch._C._dispatch_key_parse("TESTING_ONLY_GenericMode")


def _truth(condition: Any) -> bool | None:
    try:
        return bool(condition)
    except UnknownValueError:
        return None


def _either(op: str, condition: Tensor, first: Any, second: Any) -> Any:
    """One of two results, by a condition that is unknown. So are the values that it gives."""

    def outline(tree: Any) -> Any:
        return pytree.tree_map_only(Tensor, lambda x: (x.shape, TensorSpec.of(x.squeeze())), tree)

    def merge(one: Any, other: Any) -> Any:
        if not isinstance(one, Tensor):
            return one
        return torch.where(condition.reshape(()).to(one.device, torch.bool), one, other)

    if outline(first) != outline(second):
        one, other = pytree.tree_map_only(Tensor, TensorSpec.of, (first, second))
        raise UnknownValueError(
            f"{op}: the condition is unknown, and the result is either {one} or {other}. "
            "Give infer_outputs real tensors from which the condition follows."
        )
    return pytree.tree_map(merge, first, second)


def _cond(_dense: _Function, pred: Any, if_true: _Function, if_false: _Function, xs: Any) -> Any:
    if (truth := _truth(pred)) is None:
        return _either("torch.cond", pred, if_true(*xs), if_false(*xs))
    return (if_true if truth else if_false)(*xs)


def _while_loop(
    _dense: _Function, test: _Function, body: _Function, xs: Any, extra: Any, **_: Any
) -> Any:
    nesting = None
    while truth := _truth(condition := test(*xs, *extra)):
        xs, nesting = pytree.tree_flatten(body(*xs, *extra))
    if truth is None or nesting is None:
        after, nesting = pytree.tree_flatten(body(*xs, *extra))
        xs = _either("while_loop", condition, list(xs), after) if truth is None else xs
    return pytree.tree_unflatten(xs, nesting)


def _with_flat_results(call: _Function, *bodies: _Function) -> Any:
    """Gives `call` bodies that return flat tuples, and nests its result as theirs were."""
    nestings: list[pytree.TreeSpec] = []

    def flat(body: _Function, *xs: Any) -> Any:
        leaves, nestings[:] = (pair := pytree.tree_flatten(body(*xs)))[0], pair[1:]
        return tuple(leaves)

    results = call(*(functools.partial(flat, body) for body in bodies))
    return pytree.tree_unflatten(results, nestings[0])


def _associative_scan(dense: _Function, body: _Function, xs: Any, extra: Any) -> Any:
    nesting = pytree.tree_structure(body(*xs, *xs, *extra))
    return pytree.tree_unflatten(dense(body, xs, extra), nesting)


def _launch_triton(_dense: _Function, *, kwargs: dict[str, Any], **_: Any) -> None:
    """A kernel may write to any tensor."""
    for x in kwargs.values():
        if isinstance(x, Tensor):
            memory = _C.as_bytes(x.detach().untyped_storage())
            memory.copy_(torch.empty_like(memory))


_KERNELS: dict[str, _Function] = {
    "associative_scan": _associative_scan,
    "cond": _cond,
    "flex_attention": lambda dense, *args, **kwargs: dense(*args, **kwargs),
    "map_impl": lambda dense, *args, **kwargs: dense(*args, **kwargs),
    "scan": lambda dense, body, *a, **k: _with_flat_results(lambda f: dense(f, *a, **k), body),
    "triton_kernel_wrapper_mutation": _launch_triton,
    "while_loop": _while_loop,
}


def _call(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    mask = op.non_fallthrough_keys.remove(_KEY)
    key = torch._ops._compute_keyset(args, kwargs, mask).highestPriorityTypeId()
    if key.name.startswith("FuncTorch") and op.name() == "cond":
        return _with_flat_results(lambda *fs: op.dispatch(key, args[0], *fs, args[3]), *args[1:3])
    if key.name.startswith(("Autocast", "FuncTorch")):  # these call the operator again
        return op.dispatch(key, *args, **kwargs)
    # Autograd records the operators inside, so the kernel that would trace them is not needed.
    dense = op.py_kernels[torch._C.DispatchKey.CompositeExplicitAutograd]
    return _KERNELS[op.name()](dense, *args, **kwargs)


def register_kernels() -> None:
    """Also lets the operators that need no kernel of ours pass the key by."""
    importlib.import_module("torch._dynamo")  # which defines some of them
    for name, op in list(torch._ops._higher_order_ops.items()):
        if name in _KERNELS:
            op.py_kernels[_KEY] = functools.partial(_call, op)
        else:
            op.fallthrough(_KEY)
