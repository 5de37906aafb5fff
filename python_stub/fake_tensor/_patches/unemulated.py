"""Errors that name what is not emulated, where PyTorch would blame a missing driver."""

from collections.abc import Callable
from typing import Any, NoReturn

from .. import _C
from .._errors import UnsupportedOperatorError
from .functions import Function, answer

GRAPHS = "CUDA graphs are not emulated. Run the code that the graph would capture as it is."
TRITON = (
    "Triton kernels are not emulated. Wrap the launch in an operator with a fake kernel "
    "(torch.library.custom_op and register_fake)."
)
INDUCTOR = (
    'its Triton kernels are not emulated. Pass backend="eager" or "aot_eager" to torch.compile.'
)
AOT = "its Triton kernels are not emulated. Save the program, and compile it on a GPU machine."
NVML = "load, power and temperature are not emulated."
RAW_MEMORY = "raw device memory is not emulated. Allocate a tensor instead."
HANDLES = "the CUDA runtime and its libraries are not emulated."


def _refusal(what: str, why: str) -> Callable[..., NoReturn]:
    def refuse(*_args: Any, **_kwargs: Any) -> NoReturn:
        raise UnsupportedOperatorError(f"{what}: {why}")

    return refuse


def refuse(what: str, why: str) -> Function:
    return answer(_refusal(what, why))


class Runtime:
    """What `torch.cuda.cudart()` gives. Scripts use it to mark the stretch to profile."""

    def cudaProfilerStart(self) -> int:
        return 0

    cudaProfilerStop = cudaProfilerStart

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if not name.startswith("cuda"):
            raise AttributeError(name)
        return _refusal(name, HANDLES)


def check_error(original: Function, res: int) -> None:
    if res != 0 or not _C.is_faking():
        original(res)


def launcher(kernel: Any, _grid: Any) -> Function:
    return _refusal(getattr(getattr(kernel, "base_fn", kernel), "__name__", "kernel"), TRITON)
