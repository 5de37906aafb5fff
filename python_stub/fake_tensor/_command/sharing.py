"""Adds up the memory of processes that use one GPU at the same time."""

from .unseen import Report


def _held(report: Report, device: Report, start: float, end: float) -> int:
    """The most that a process had reserved between two moments."""
    index = int(device["device"].removeprefix("cuda:"))
    changes = [(time, size) for time, each, size in report["life"]["reserved"] if each == index]
    before = [size for time, size in changes if time <= start][-1:]
    return max([0, *before, *(size for time, size in changes if start < time <= end)])


def _beside(report: Report, device: Report, reports: list[Report]) -> int:
    """A dry run's timing says little, so others count at their peaks. A parent waits, though."""
    life, gpu = report["life"], report["life"]["gpus"][device["device"]]
    others = [
        (other, theirs)
        for other in reports
        for theirs in other["memory"]
        if other is not report and other["life"]["gpus"][theirs["device"]] == gpu
    ]

    def share(other: Report, theirs: Report) -> int:
        is_parent = other["process"] in life["ancestors"]
        held = (
            _held(other, theirs, life["start"], life["end"])
            if is_parent
            else theirs["peak_reserved"]
        )
        is_child = report["process"] in other["life"]["ancestors"]
        return 0 if is_child or not held else held + theirs["context"] + theirs["nccl"]

    moments = [
        x["life"]["start"] for x in reports if life["start"] <= x["life"]["start"] <= life["end"]
    ]
    return max(
        sum(
            share(x, theirs)
            for x, theirs in others
            if x["life"]["start"] <= moment <= x["life"]["end"]
        )
        for moment in moments
    )


def add_up(reports: list[Report]) -> None:
    """Sets `other_processes` of each device."""
    for report in reports:
        for device in report["memory"]:
            device["other_processes"] = _beside(report, device, reports)
