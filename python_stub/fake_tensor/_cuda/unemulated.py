"""Errors that name what is not emulated, where PyTorch would blame a missing driver."""

from collections.abc import Callable
from typing import Any, NoReturn

from .. import _C
from .._core.errors import UnsupportedOperatorError
from .._patching.functions import Function, answer

RAW_MEMORY = "raw device memory is not emulated. Allocate a tensor instead."
TIMING = "kernels are not run, so nothing can be tuned. Switch off the option that asks for it."
HANDLES = "the CUDA runtime and its libraries are not emulated."


def refusal(what: str, why: str) -> Callable[..., NoReturn]:
    def refuse(*_args: Any, **_kwargs: Any) -> NoReturn:
        raise UnsupportedOperatorError(f"{what}: {why}")

    return refuse


def refuse(what: str, why: str) -> Function:
    return answer(refusal(what, why))


class Runtime:
    """What `torch.cuda.cudart()` gives. Scripts use it to mark the stretch to profile."""

    def cudaProfilerStart(self) -> int:
        return 0

    cudaProfilerStop = cudaProfilerStart

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if not name.startswith("cuda"):
            raise AttributeError(name)
        return refusal(name, HANDLES)


def check_error(original: Function, res: int) -> None:
    if res != 0 or not _C.is_faking():
        original(res)
