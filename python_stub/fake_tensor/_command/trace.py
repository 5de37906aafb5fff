"""The run as a Chrome trace: each GPU is a process, with counters and instants."""

from typing import Any


def as_trace(report: dict[str, Any], timeline: dict[str, Any]) -> dict[str, Any]:
    events: list[dict[str, Any]] = []

    def add(phase: str, name: str, device: str, time: float, details: dict[str, Any]) -> None:
        number = int(device.removeprefix("cuda:")) + 1  # zero is the kernel's
        events.append(
            {"ph": phase, "name": name, "ts": time, "pid": number, "tid": number, "args": details}
        )

    for device, samples in timeline["memory"].items():
        add("M", "process_name", device, 0, {"name": device})
        for time, allocated, reserved, _ in samples:
            add("C", "memory", device, time, {"allocated": allocated, "reserved": reserved})
    for time, position, size in timeline["transfers"]:
        row = report["transfers"][position] | {"bytes": size, "times": 1}
        add("i", row["kind"], row["destination" if row["source"] == "cpu" else "source"], time, row)
    return {"traceEvents": sorted(events, key=lambda event: event["ts"]), "displayTimeUnit": "ms"}
