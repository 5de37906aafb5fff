"""The caches of Inductor and Triton for dry runs, in a folder that no real run reads."""

import contextlib
import fcntl
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from ... import _C
from . import outputs

_MOST_BYTES = 2 * 2**30
_SECONDS_BETWEEN_COUNTS = 3600

folder = Path()
"""Set as the command begins. It stays real under every protection."""


def _clear_if_full(caches: Path) -> None:
    counted = caches / "counted"
    if counted.exists() and time.time() - counted.stat().st_mtime < _SECONDS_BETWEEN_COUNTS:
        return
    counted.touch()
    if sum(path.lstat().st_size for path in caches.rglob("*")) > _MOST_BYTES:
        for each in caches.glob("torchinductor_*"):
            outputs.remove(each)


@contextlib.contextmanager
def opened(gpu: _C.Gpu, compiles_kernels: bool) -> Iterator[None]:
    """Each build of this package has its own for each GPU."""
    global folder
    caches = outputs.own_folder() / "compiled"
    caches.mkdir(exist_ok=True)
    build = os.stat(_C.__file__).st_mtime_ns, torch.__version__
    key = build, gpu.properties(), compiles_kernels
    # By this beginning, a report knows that the code in it is not the user's.
    folder = caches / f"torchinductor_{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}"
    with (caches / "in use").open("w") as lock:
        with contextlib.suppress(BlockingIOError):  # another run is going on
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _clear_if_full(caches)
        fcntl.flock(lock, fcntl.LOCK_SH)
        folder.mkdir(exist_ok=True)
        yield


def variables() -> dict[str, str]:
    return {"TORCHINDUCTOR_CACHE_DIR": str(folder), "TRITON_CACHE_DIR": str(folder / "triton")}
