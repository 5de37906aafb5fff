"""Run, test and export CUDA code on a machine with no GPU.

with fake_tensor.FakeTensorMode():
    model.to("cuda")  # parameters report cuda:0, and nothing is allocated
"""

from . import _build  # isort: skip  (it checks the version of torch before the extension loads)
from . import _cuda, _cudnn, _streams, _tensor_methods, _tracers  # noqa: F401  (they adapt PyTorch)
from ._errors import Error, RealTensorError, UnknownValueError, UnsupportedOperatorError
from ._mode import Assumption, FakeTensorMode, suspended
from ._modules import device_of, devices_of, is_fake, materialize, restore

cmake_prefix_path: str = _build.cmake_prefix_path

__all__ = [
    "Assumption",
    "Error",
    "FakeTensorMode",
    "RealTensorError",
    "UnknownValueError",
    "UnsupportedOperatorError",
    "cmake_prefix_path",
    "device_of",
    "devices_of",
    "is_fake",
    "materialize",
    "restore",
    "suspended",
]
