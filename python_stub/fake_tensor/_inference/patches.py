"""The patches for modules during output inference."""

from .._patching.lifetimes import INFERENCE, Group
from . import untouched

# fmt: off
PATCHES = [
    Group(INFERENCE, "Modules are protected when called. A global hook would come too late.", {
        "torch.nn:Module._call_impl": untouched.call_module,
    }),
]
