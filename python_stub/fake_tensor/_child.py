"""A process that was started under a mode that computes values."""

import os
from typing import Any

from ._core import children
from ._machine import Gpu
from ._mode import FakeTensorMode


def join(machine: dict[str, Any]) -> FakeTensorMode | None:
    """Called as the process imports torch. It has no GPU if its parent has hidden them from it."""
    devices, visible = machine["devices"], os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and visible != machine["visible"]:
        devices = len(children.visible_devices(visible, devices))
    if devices == 0:
        return None
    capability, memory, name = machine["gpu"]
    gpu, limit = Gpu(tuple(capability), memory, name), machine["memory_limit"]
    mode = FakeTensorMode(gpu=gpu, devices=devices, memory_limit=limit, compute_values=True)
    return mode.__enter__()
