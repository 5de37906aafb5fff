"""Calls into Linux that Python's `os` module lacks."""

import ctypes
import os
from typing import Any

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: Any, about: object = None) -> int:
    """Calls a function of the C library, and raises `OSError` if that fails."""
    words = [ctypes.c_long(x) if isinstance(x, int) else x for x in arguments]
    result = getattr(_libc, function)(*words)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code), str(about or function))
    return result
