"""Run, test and export CUDA code on a machine with no GPU.

with fake_tensor.FakeTensorMode():
    model.to("cuda")  # parameters report cuda:0, and nothing is allocated
"""

from . import _build  # isort: skip  (it checks the version of torch before the extension loads)
from ._core.errors import Error, RealTensorError, UnknownValueError, UnsupportedOperatorError
from ._core.scopes import suspended
from ._inference.outputs import infer_outputs
from ._inference.specs import Dim, TensorSpec, check_inputs
from ._machine import Gpu, MemoryUsage, Transfer
from ._mode import Assumption, FakeTensorMode
from ._patches import PATCHES as _PATCHES
from ._patching import lifetimes as _lifetimes
from ._profile import PeakMemory, TimeEstimate
from ._restore import restore
from ._serialization.on_cpu import load_on_cpu
from ._tensors.materialize import device_of, devices_of, is_fake, materialize

_lifetimes.add(_PATCHES)
_lifetimes.start()

__version__: str = _build.version
cmake_prefix_path: str = _build.cmake_prefix_path

__all__ = [
    "Assumption",
    "Dim",
    "Error",
    "FakeTensorMode",
    "Gpu",
    "MemoryUsage",
    "PeakMemory",
    "RealTensorError",
    "TensorSpec",
    "TimeEstimate",
    "Transfer",
    "UnknownValueError",
    "UnsupportedOperatorError",
    "check_inputs",
    "cmake_prefix_path",
    "device_of",
    "devices_of",
    "infer_outputs",
    "is_fake",
    "load_on_cpu",
    "materialize",
    "restore",
    "suspended",
]
