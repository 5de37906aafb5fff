"""The streams and events that `torch.cuda` hands out inside a mode.

PyTorch's generic `torch.Stream` and `torch.Event` already reach the virtual device. These classes
give them the type and the attributes of CUDA's own.
"""

from typing import Any

import torch
from torch.cuda._utils import _get_device_index

from .. import _C
from .._core.errors import UnsupportedOperatorError
from .._patching.functions import Function

_CUDA = int(torch._C._autograd.DeviceType.CUDA.value)


class Stream(torch.cuda.Stream, torch.Stream):
    def __new__(cls, device: Any = None, priority: int = 0, **identity: int) -> "Stream":
        if "stream_id" in identity:
            return _C.construct_as(torch.Stream, cls, **identity)
        device = torch.device("cuda", _get_device_index(device, optional=True))
        return _C.construct_as(torch.Stream, cls, device, priority=priority)

    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        pass

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return torch.device("cuda", self.device_index)

    @property
    def cuda_stream(self) -> int:  # type: ignore[override]
        return self.stream_id

    @property
    def priority(self) -> int:  # type: ignore[override]
        return -(self.stream_id % 4)  # the device guard puts it there

    def query(self) -> bool:
        return torch.Stream.query(self)

    def synchronize(self) -> None:
        torch.Stream.synchronize(self)

    def record_event(self, event: Any = None) -> Any:
        return super().record_event(Event() if event is None else event)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, torch.Stream) and torch.Stream.__eq__(self, other)

    __hash__ = torch.Stream.__hash__


class Event(torch.cuda.Event, torch.Event):
    _event: torch.Event

    def __new__(
        cls,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        external: bool = False,
    ) -> "Event":
        event = _C.construct_as(torch.Event, cls, "cuda")
        # PyTorch measures time only between events of exactly its own type.
        event._event = torch.Event("cuda", enable_timing=enable_timing)
        return event

    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        pass

    @property
    def device(self) -> torch.device | None:  # type: ignore[override]
        return self._event.device if self.cuda_event else None

    @property
    def cuda_event(self) -> int:  # type: ignore[override]
        return self._event.event_id

    def record(self, stream: torch.Stream | None = None) -> None:
        self._event.record(stream)

    def wait(self, stream: torch.Stream | None = None) -> None:
        self._event.wait(stream)

    def query(self) -> bool:
        return self._event.query()

    def synchronize(self) -> None:
        _C.check_not_capturing("Event.synchronize waits for the device")
        self._event.synchronize()

    def elapsed_time(self, end_event: Any) -> float:
        return self._event.elapsed_time(end_event._event)

    def ipc_handle(self) -> bytes:
        raise UnsupportedOperatorError("Event.ipc_handle: CUDA IPC is not emulated.")


def new(original: Function, cls: type, *args: Any, **kwargs: Any) -> Any:
    if not _C.is_faking():
        return original(cls, *args, **kwargs)
    virtual = Stream if issubclass(cls, torch.cuda.Stream) else Event
    if cls is not virtual.__bases__[0]:
        raise UnsupportedOperatorError(
            f"{cls.__name__}: subclasses of torch.cuda.{virtual.__name__} are not emulated."
        )
    return virtual(*args, **kwargs)


def priority_range(original: Function, *_stream: Any) -> Any:
    return (0, -3) if _C.is_faking() else original()


def current_stream(index: int) -> tuple[int, int, int]:
    return *_C.current_stream(index), _CUDA


def default_stream(index: int) -> tuple[int, int, int]:
    return 0, _C.current_stream(index)[1], _CUDA


def set_stream(stream_id: int, device_index: int, device_type: int) -> None:
    _C.set_stream(stream_id, device_index)


def start_profile(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
    """Without CUPTI, the profiler takes a GPU's time from an event around each operator."""
    original(self, *args, **kwargs)
    if _C.is_faking() and getattr(self, "use_device", None) == "cuda":
        activity = torch.profiler.ProfilerActivity
        self.kineto_activities = self.kineto_activities - {activity.CUDA} | {activity.CPU}
        self.profiler_kind = torch.autograd.ProfilerState.KINETO_GPU_FALLBACK
