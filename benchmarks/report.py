"""Figures with their targets, and Markdown tables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

TURNS = 5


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


def ratio(turns: Iterable[Mapping[Any, float]], above: object, below: object) -> float:
    """Between two sides: the median over the turns."""
    return median(turn[above] / turn[below] for turn in turns)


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
