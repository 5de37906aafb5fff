"""What ends a batch of programs early. Triton's front end would wrap a subclass of `Exception`."""

import numpy as np


class Diverged(BaseException):
    """The programs take different paths. Those with equal keys can stay together."""

    def __init__(self, keys: np.ndarray) -> None:
        self.groups = [np.flatnonzero(keys == key) for key in dict.fromkeys(keys.tolist())]


class TooWide(BaseException):
    """The kernel has a block of so many elements, which calls for a smaller batch."""

    def __init__(self, elements: int) -> None:
        self.elements = elements


class Fault(BaseException):
    """A GPU would stop the kernel with this CUDA error."""


def common(keys: np.ndarray) -> int:
    """The one value that all programs have."""
    if keys.size > 1 and (keys != keys.flat[0]).any():
        raise Diverged(keys.ravel())
    return int(keys.flat[0])
