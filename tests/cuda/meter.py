"""Measures what code allocates on a GPU and how often it waits, on whichever side it runs."""

import contextlib
import ctypes
import gc
import os
import warnings

import torch
import torch._dynamo  # noqa: F401  a dispatch mode would import it in each worker
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

# "fake", "null" or "gpu". The process of each side gets it from sides.py.
SIDE = os.environ.get("CUDA_SIDE")
PROFILE = os.environ.get("NULL_GPU", "A100")


@contextlib.contextmanager
def machine(**options):
    """A GPU with nothing on it. Yields a function that tells how often the host has waited."""
    if SIDE == "fake":
        from fake_tensor import FakeTensorMode

        with FakeTensorMode(gpu=PROFILE, **{"unknown_values": "assume"} | options) as mode:
            machine.mode = mode
            yield lambda: sum(row.times for row in mode.transfers if row.blocking)
        return
    torch.cuda.init()
    gc.collect()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    for index in range(min(2, torch.cuda.device_count())):
        torch.cuda.reset_peak_memory_stats(index)
        torch.cuda.reset_accumulated_memory_stats(index)
    if SIDE == "null" and "CUDA_WAITS_BY_WARNING" not in os.environ:
        yield ctypes.CDLL("libcuda.so.1").null_waits
        return
    # A real driver counts nothing. PyTorch warns of the waits that go through its own helpers.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield lambda: sum("called a synchronizing" in str(each.message) for each in caught)
        finally:
            torch.cuda.set_sync_debug_mode("default")


def assumed():
    """What the mode had to make up: "size", "value" or nothing."""
    made = machine.mode.assumptions if SIDE == "fake" else []
    return "size" if any(each.is_size for each in made) else "value" if made else ""


class Meter:
    """Adds up over the blocks in which it is entered."""

    def __init__(self, count_waits):
        self._count_waits = count_waits
        self._start = None
        self.waits = self.peak = 0

    def __enter__(self):
        if self._start is None:
            torch.cuda.reset_peak_memory_stats()
            self._start = _statistic("allocated_bytes")["current"]
        self.waits -= self._count_waits()

    def __exit__(self, *exception):
        self.waits += self._count_waits()
        self.peak = _statistic("allocated_bytes")["peak"] - self._start


def _statistic(name):
    return torch.cuda.memory_stats_as_nested_dict()[name]["all"]


def _describe(tensor):
    text = f"{str(tensor.dtype)[6:]}{list(tensor.shape)}"
    text += "" if tensor.is_contiguous() else f":{list(tensor.stride())}"
    return (text + ("" if tensor.is_cuda else "@cpu")).replace(" ", "")


class CallMeter(TorchDispatchMode):
    """A meter that also notes, for each ATen call, what it allocated and freed, in order."""

    def __init__(self, count_waits):
        super().__init__()
        self.total = Meter(count_waits)
        self._count_waits = count_waits
        self._calls = []
        self._first_event = None

    def __enter__(self):
        if self._first_event is None:
            record = torch.cuda.memory._record_memory_history
            record(context=None, stacks="python", clear_history=True)
            self._first_event = self._events()
        self.total.__enter__()
        return super().__enter__()

    def __exit__(self, *exception):
        super().__exit__(*exception)
        self.total.__exit__()

    @staticmethod
    def _events():
        counts = _statistic("allocation")
        return counts["allocated"] + counts["freed"]

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.is_view:
            return func(*args, **(kwargs or {}))
        shown = tree_map_only(torch.Tensor, _describe, [*args, *(kwargs or {}).items()])
        text = f"{func}({str(shown)[1:-1]})".replace("'", "").removeprefix("aten.")
        start, waits = self._events(), self._count_waits()
        result = func(*args, **(kwargs or {}))
        self._calls.append((text, start, self._events(), self._count_waits() - waits))
        return result

    def calls(self):
        """{"sort.default(float32[9])": "+36 +72 -72 wait"}, for calls that did any of that."""
        if self._first_event is None:
            return {}
        signs = {"alloc": "+", "free_requested": "-"}
        trace = torch.cuda.memory._snapshot()["device_traces"][0]
        torch.cuda.memory._record_memory_history(None)
        events = [f"{signs[e['action']]}{e['size']}" for e in trace if e["action"] in signs]
        found = {}
        for text, start, end, waits in self._calls:
            steps = events[start - self._first_event : end - self._first_event]
            found.setdefault(text, " ".join(steps + ["wait"] * waits))
        return found
