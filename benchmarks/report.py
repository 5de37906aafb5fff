"""Figures with their targets, and Markdown tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    work: str
    measure: str
    value: float
    target: str
    met: bool


def at_least(limit: float, work: str, measure: str, value: float) -> Figure:
    return Figure(work, measure, value, f"at least {limit:g}", value >= limit)


def at_most(limit: float, work: str, measure: str, value: float) -> Figure:
    return Figure(work, measure, value, f"at most {limit:g}", value <= limit)


def table(header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(_cell, line))} |\n" for line in lines)


def summary(figures: Iterable[Figure]) -> str:
    return table(
        ["Work", "Measure", "Result", "Target", "Met"],
        [[f.work, f.measure, f.value, f.target, "yes" if f.met else "no"] for f in figures],
    )


def _cell(value: str | float) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
