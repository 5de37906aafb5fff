"""Answers the usual questions to NVML, with which programs log the state of their GPU.

Memory comes from the ledger. The sensors read as those of an idle GPU, since nothing is computed.
"""

import os
from types import SimpleNamespace
from typing import Any

import torch

from .. import _C
from .._patching.functions import Function, answer, constant
from . import devices
from .memory import mem_get_info

_CELSIUS, _MILLIWATTS = 30, 50_000


def _index(device: Any = None) -> int:
    return _C.resolve_device(torch.cuda._utils._get_device_index(device, optional=True))


def _memory(index: int, *_version: object, **_options: object) -> SimpleNamespace:
    free, total = mem_get_info(index)
    return SimpleNamespace(total=total, free=free, used=total - free, reserved=0)


def _megahertz(index: int, *_clock: object) -> int:
    return devices.properties(index).clock_rate // 1000


def _own_process(index: int) -> list[SimpleNamespace]:
    return [SimpleNamespace(pid=os.getpid(), usedGpuMemory=_memory(index).used)]


def _near_cpus(_index: int, words: int) -> list[int]:
    """All that the process may use, with a bit for each."""
    mask = sum(1 << cpu for cpu in os.sched_getaffinity(0))
    return [mask >> 64 * word & 2**64 - 1 for word in range(words)]


def _list_processes(device: Any = None) -> str:
    used = _memory(index := _index(device)).used / 2**20
    return f"GPU:{index}\nprocess {os.getpid():>10d} uses {used:>12.3f} MB GPU memory"


OF_TORCH: dict[str, Function] = {
    "torch.cuda:{utilization,memory_usage}": constant(0),
    "torch.cuda:temperature": constant(_CELSIUS),
    "torch.cuda:power_draw": constant(_MILLIWATTS),
    "torch.cuda:clock_rate": answer(lambda device: _megahertz(_index(device))),
    "torch.cuda:device_memory_used": answer(lambda device: _memory(_index(device)).used),
    "torch.cuda:list_gpu_processes": answer(_list_processes),
}
# The handle of a device is its index.
OF_PYNVML: dict[str, Function] = {
    "pynvml:nvml{Init,InitWithFlags,Shutdown}": constant(None),
    "pynvml:nvmlDeviceGetCount": answer(devices.device_count),
    "pynvml:nvmlDeviceGetHandleByIndex": answer(lambda index: index % devices.device_count()),
    "pynvml:nvmlDeviceGetName": answer(lambda index: devices.properties(index).name),
    "pynvml:nvmlDeviceGetUUID": answer(lambda index: f"GPU-{devices.properties(index).uuid}"),
    "pynvml:nvmlDeviceGetCudaComputeCapability": answer(torch.cuda.get_device_capability),
    "pynvml:nvmlDeviceGetMemoryInfo": answer(_memory),
    "pynvml:nvmlDeviceGetComputeRunningProcesses": answer(_own_process),
    "pynvml:nvmlDeviceGetUtilizationRates": answer(lambda _: SimpleNamespace(gpu=0, memory=0)),
    "pynvml:nvmlDeviceGetCpuAffinity": answer(_near_cpus),
    "pynvml:nvmlDeviceGetTemperature": constant(_CELSIUS),
    "pynvml:nvmlDeviceGetPowerUsage": constant(_MILLIWATTS),
    "pynvml:nvmlDeviceGetClockInfo": answer(_megahertz),
}
