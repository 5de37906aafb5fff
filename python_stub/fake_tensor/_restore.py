"""Gives a module back the real tensors that it had before a mode."""

from torch import nn

from . import _C
from ._core.containers import fakes_in
from ._core.subclasses import follow_inner_device, inner_tensors
from ._serialization.programs import detach_from_programs
from ._tensors import originals
from ._tensors.materialize import named_plain_tensors, named_tensors


def restore(module: nn.Module) -> None:
    """Puts back the real tensors, and their gradients, that were replaced in a mode.

    Nothing fake stays behind. Submodules and attributes that got fake values are put back too. A
    parameter or a buffer that was added gets its real values, or is removed if they are unknown.
    """
    detach_from_programs(tensor for _, tensor in named_tensors(module))
    is_changed = True
    while is_changed:  # a submodule that comes back has tensors to restore too
        # Each is put back before its submodules are listed, since that may remove some.
        tensors = [tensor for each in module.modules() for tensor in originals.put_back(each)]
        _C.restore_originals([x for tensor in tensors for x in inner_tensors(tensor)])
        for tensor in tensors:
            follow_inner_device(tensor)
        is_changed = any(map(originals.drop_fakes, module.modules()))
    own = named_plain_tensors(module)
    is_own = {id(x) for _, x in own}.__contains__
    _C.materialize_rest(own + [pair for pair in fakes_in(module) if not is_own(id(pair[1]))])
    for _, tensor in named_tensors(module):
        follow_inner_device(tensor)
