"""The report as one page that needs no network. The chart is Plotly's, from the extra `html`."""

from html import escape
from typing import Any

from .. import _C
from . import text

START = "<!DOCTYPE html><!-- fake-tensor -->"
_MOST_POINTS = 4000
_ROWS_SHOWN = 12
_COLORS = ("#4477aa", "#66ccee", "#228833", "#ccbb44", "#ee6677", "#bbbbbb")
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em }
h1 { margin-bottom: 0 } h2 { font-size: 1.1em; margin: 1.2em 0 .3em } p { margin: .2em 0 }
.tables { display: grid; grid-template-columns: 1fr 1fr; gap: 0 2.5em }
table { border-collapse: collapse; width: 100% }
td { border-top: 1px solid #ddd; padding: 2px 0; overflow-wrap: anywhere }
td + td { text-align: right; white-space: nowrap; padding-left: 1em }
"""


def _thinned(samples: list[Any]) -> list[Any]:
    """The lowest and the highest of each stretch."""
    stride = len(samples) * 2 // _MOST_POINTS + 1
    kept: set[int] = set()
    for start in range(0, len(samples), stride):
        stretch = range(start, min(start + stride, len(samples)))
        kept.update(pick(stretch, key=lambda index: samples[index][1]) for pick in (min, max))
    return [samples[index] for index in sorted(kept)]


def _chart(device: dict[str, Any], samples: list[Any], is_first: bool) -> str:
    import plotly.graph_objects as go

    scale, unit = (2**30, "GiB") if device["peak_reserved"] >= 2**30 else (2**20, "MiB")
    samples = _thinned(samples)
    times = [sample[0] / 1000 for sample in samples]
    figure = go.Figure()
    for index, name in enumerate(_C.CATEGORIES):
        sizes = [sample[3][index] / scale for sample in samples]
        style = {
            "stackgroup": "memory",
            "line": {"width": 0, "shape": "hv"},
            "fillcolor": _COLORS[index],
        }
        figure.add_scatter(x=times, y=sizes, name=name, mode="lines", **style)
    reserved = [sample[2] / scale for sample in samples]
    figure.add_scatter(
        x=times,
        y=reserved,
        name="reserved",
        mode="lines",
        line={"color": "#333", "width": 1, "shape": "hv"},
    )
    peak = max(samples, key=lambda sample: sample[1], default=(0, 0))
    figure.add_annotation(
        x=peak[0] / 1000,
        y=peak[1] / scale,
        text=f"peak {_C.format_bytes(peak[1])}",
        bgcolor="white",
    )
    capacity = f"capacity {_C.format_bytes(device['capacity'])}"
    figure.add_hline(
        device["capacity"] / scale,
        line_dash="dash",
        line_width=1.5,
        opacity=1,
        line_color="#aa3377",
        annotation_text=capacity,
        annotation_position="top left",
    )
    # A small job would vanish beneath the capacity.
    is_near = 4 * device["peak_reserved"] > device["capacity"]
    top = 1.15 * max(device["peak_reserved"], device["capacity"] * is_near) / scale
    figure.update_layout(
        template="simple_white",
        height=380,
        margin={"t": 10, "l": 10, "r": 10, "b": 10},
        xaxis_title="estimated milliseconds",
        yaxis={"title": unit, "range": [0, top]},
    )
    return figure.to_html(full_html=False, include_plotlyjs=is_first, config={"displaylogo": False})


def _table(title: str, rows: list[tuple[str, str]]) -> str:
    cells = (f"<tr><td>{escape(name)}<td>{escape(amount)}" for name, amount in rows[:_ROWS_SHOWN])
    return f"<div><h2>{escape(title)}</h2><table>{''.join(cells)}</table></div>" if rows else ""


def _line(location: str) -> str:
    return f"{text.short(location)}  {text.source_at(location)}"


def as_page(report: dict[str, Any], timeline: dict[str, Any]) -> str:
    about = [
        f"{report['script']} on {report['gpu']['name']}: {report['reason']}",
        *text.time_lines(report),
        *(f"Not seen: {line}" for line in text.unseen_lines(report)),
    ]
    parts = [
        f"<h1>{escape(report['verdict'].capitalize())}</h1>",
        *(f"<p>{escape(x)}</p>" for x in about),
    ]
    tables = []
    for device in report["memory"]:
        name = device["device"]
        parts.append(
            f"<h2>Memory of {name}, whose capacity is {_C.format_bytes(device['capacity'])}</h2>"
        )
        parts.append(_chart(device, timeline["memory"][name], device is report["memory"][0]))
        modules = [
            (module, _C.format_bytes(n)) for module, n in text.by_layer(device["modules"], "bytes")
        ]
        lines = [(_line(row["location"]), _C.format_bytes(row["bytes"])) for row in device["lines"]]
        tables += [
            _table(f"Modules at the peak of {name}", modules),
            _table(f"Lines at the peak of {name}", lines),
        ]
    costliest = [
        (module, text.duration(s))
        for module, s in text.by_layer(report["time"]["modules"], "seconds")
    ]
    waits = sorted(
        (row for row in report["transfers"] if row["blocking"]), key=lambda row: -row["times"]
    )
    tables.append(_table("Estimated time by module", costliest))
    tables.append(
        _table("Waits", [(f"{_line(x['location'])} ({x['op']})", f"{x['times']} ×") for x in waits])
    )
    head = f'<meta charset="utf-8"><title>{escape(report["script"])}</title>'
    head += f'<link rel="icon" href="data:,"><style>{_STYLE}</style>'
    return f'{START}{head}{"".join(parts)}<div class="tables">{"".join(tables)}</div>'
