"""The run as a Chrome trace. Each GPU of each rank is a process, and all share one clock."""

from collections.abc import Iterator
from typing import Any

Event = dict[str, Any]


def _of_process(report: dict[str, Any], first_number: int, prefix: str) -> Iterator[Event]:
    def event(phase: str, name: str, device: str, time: float, details: dict[str, Any]) -> Event:
        number = first_number + int(device.removeprefix("cuda:"))
        return {
            "ph": phase,
            "name": name,
            "ts": time,
            "pid": number,
            "tid": number,
            "args": details,
        }

    timeline = report["timeline"]
    for device, samples in timeline["memory"].items():
        yield event("M", "process_name", device, 0, {"name": prefix + device})
        for time, allocated, reserved, _ in samples:
            yield event("C", "memory", device, time, {"allocated": allocated, "reserved": reserved})
    for time, position, size in timeline["transfers"]:
        row = report["transfers"][position] | {"bytes": size, "times": 1}
        yield event(
            "i", row["kind"], row["destination" if row["source"] == "cpu" else "source"], time, row
        )
    for device in timeline["memory"] if report["size"] > 1 else ():
        waits = [(a, b) for index, a, b in timeline["waits"] if f"cuda:{index}" == device]
        since = 0.0
        for start, end in [*sorted(waits), (report["time"]["seconds"],) * 2]:
            for name, a, b in (
                ("runs", since, start),
                ("waits for a rank", max(start, since), end),
            ):
                if b > a:
                    yield event("X", name, device, a * 1e6, {}) | {"dur": (b - a) * 1e6}
            since = max(since, end)


def as_trace(reports: list[dict[str, Any]]) -> dict[str, Any]:
    """Takes the report of each process that used a GPU."""
    events: list[Event] = []
    for position, report in enumerate(reports):
        name = f"process {position} " if report["rank"] is None else f"rank {report['rank']} "
        # Zero is the kernel's number.
        events += _of_process(report, 100 * position + 1, name * (len(reports) > 1))
    return {"traceEvents": sorted(events, key=lambda event: event["ts"]), "displayTimeUnit": "ms"}
