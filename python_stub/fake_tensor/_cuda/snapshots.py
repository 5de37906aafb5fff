"""The memory history and its snapshots, in the form that PyTorch's viewer reads."""

from collections.abc import Sequence
from typing import Any

from .. import _C
from .memory import allocator

_CONTEXTS = (None, "state", "alloc", "all")


def _check(name: str, value: str | None, *allowed: str | None) -> None:
    if value not in allowed:
        raise RuntimeError(
            f"_record_memory_history: expected {name} to be one of {allowed}, but got {value!r}"
        )


def record(
    enabled: str | None,
    context: str | None,
    stacks: str,
    max_entries: int,
    clear: bool = False,
    _compile_context: bool = False,
    _annotations: bool = False,
    skipped_actions: Sequence[str] = (),
    *_of_the_host: bool,
) -> None:
    """Stacks hold Python's frames alone: those of C++ would show us, and not PyTorch's kernels."""
    _check("enabled", enabled, None, "state", "all")
    _check("context", context, *_CONTEXTS)
    _check("stacks", stacks, "python", "all")
    entries = None if enabled is None else max_entries if enabled == "all" else 1
    _C.current_mode().record_history(entries, _CONTEXTS.index(context), skipped_actions, clear)


def record_legacy(
    enabled: bool, with_stacks: bool, entries: int, in_entries: bool, _cpp: bool, *others: Any
) -> None:
    context = "all" if in_entries else "state" if with_stacks else None
    record("all" if enabled else None, context, "python", entries, *others)


def set_metadata(text: str) -> None:
    _C.current_mode().memory_metadata = text


def _segments(index: int, of_blocks: dict[int, Any], of_segments: dict[int, Any]) -> list[Any]:
    segments = []
    for pool, stream, is_small, is_expandable, rows in allocator(index).segments():
        blocks: list[dict[str, Any]] = [
            {
                "address": address,
                "size": size,
                "requested_size": requested,
                "state": "active_allocated" if requested else "inactive",
                "frames": of_blocks.get(address, []) if requested else [],
            }
            for address, size, requested in rows
        ]
        allocated = sum(size for _, size, requested in rows if requested)
        segments.append(
            {
                "device": index,
                "address": rows[0][0],
                "total_size": sum(size for _, size, _ in rows),
                "allocated_size": allocated,
                "active_size": allocated,
                "requested_size": sum(requested for _, _, requested in rows),
                "stream": stream,
                "segment_type": "small" if is_small else "large",
                "segment_pool_id": pool,
                "is_expandable": is_expandable,
                "frames": of_segments.get(rows[0][0], []),
                "blocks": blocks,
            }
        )
    return segments


def snapshot(pool: tuple[int, ...] | None = None) -> dict[str, Any]:
    """A pool is named by two numbers. Zeros stand for all of them."""
    mode = _C.current_mode()
    segments, traces = [], []
    for index in range(mode.devices):
        entries, of_blocks, of_segments = mode.history(index)
        traces.append(entries)
        segments += _segments(index, of_blocks, of_segments)
    if pool is not None and any(pool[:2]):
        segments = [each for each in segments if each["segment_pool_id"] == tuple(pool[:2])]
    return {
        "segments": segments,
        "device_traces": traces,
        "allocator_settings": allocator(0).settings(),
        "external_annotations": [],
        "host_segments": [],
        "host_traces": [],
    }
