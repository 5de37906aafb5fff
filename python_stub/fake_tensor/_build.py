"""What the package was built for, and where its C++ half lies.

Importing this module checks the version of torch. The extension shares torch's C++ types, so under
another version it would fail to load with a mangled name for a message, or load and corrupt memory.
"""

import gc
import re
import sys
from pathlib import Path

# The import makes next to no garbage, and collections would take a tenth of its time.
_collects = gc.isenabled()
gc.disable()
try:
    import torch
finally:
    if _collects:
        gc.enable()

_PACKAGE = Path(__file__).parent
version = (_PACKAGE / "version.txt").read_text().strip()
_BUILT_FOR = (_PACKAGE / "torch_version.txt").read_text().strip()

cmake_prefix_path = str(_PACKAGE)
"""The entry for CMAKE_PREFIX_PATH with which `find_package(FakeTensor)` finds this installation."""

# Only the release counts: 2.16.0+cpu and 2.16.0+cu132 share their C++ types.
_RUNNING = torch.__version__.partition("+")[0]
if re.split(r"[^.\d]", _RUNNING)[0].rstrip(".") != _BUILT_FOR:
    raise ImportError(
        f"fake_tensor was built for torch {_BUILT_FOR}, but this is torch {_RUNNING}. Install "
        f"torch=={_BUILT_FOR}, or rebuild it from its source folder or git URL: "
        f"{sys.executable} -m pip install --force-reinstall --no-deps --no-cache-dir ."
    )
