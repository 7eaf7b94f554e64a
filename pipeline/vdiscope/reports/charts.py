"""Draws a plot with Vega, as SVG for the page or PNG for a mail. Users' text reaches Vega only as data."""

import json
import re
import zlib
from collections import defaultdict
from functools import cache
from importlib.resources import files
from typing import Any

import vl_convert

from vdiscope.reports.document import Plot, Series, one_line, quantity

COLOURS = {
    "critical": "#b42318",
    "warning": "#a86100",
    "unknown": "#566173",
    "ok": "#17703f",
    "answer": "#1f5fa8",
}
_LINES = ["#1f5fa8", "#2a9d8f", "#7d5ba6", "#5fb0e5", "#8a8f3a", "#39424e"]
# The chart names its colours as CSS variables, which the page sets again for a dark colour scheme.
PALETTE = (
    COLOURS
    | {f"line-{index}": colour for index, colour in enumerate(_LINES)}
    | {"soft": "#566173", "grid": "#e9ecf1", "edge": "#c3cad5"}
)
_MOST_TIPS = 130


def svg(plot: Plot) -> str:
    filled = _filled(specification(), plot, 420, tips=_tips(plot))
    drawn = vl_convert.vega_to_svg(filled, allowed_base_urls=[])
    # Every chart numbers its clipping paths from 1, and a page's ids must differ.
    return re.sub(r'(id="|url\(#)clip', rf"\1clip-{zlib.crc32(drawn.encode())}-", drawn)


def png(plot: Plot) -> bytes:
    coloured = re.sub(r"var\(--([\w-]+)\)", lambda found: PALETTE[found[1]], specification())
    filled = _filled(coloured, plot, 440, tips=[]) | {"background": "white"}
    return vl_convert.vega_to_png(filled, scale=2, allowed_base_urls=[])


@cache
def specification() -> str:
    return (files("vdiscope.reports") / "templates" / "chart.vg.json").read_text(encoding="utf-8")


@cache
def library() -> str:
    """Vega as one script, for the charts that the page draws itself."""
    return vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")


def _filled(template: str, plot: Plot, width: int, tips: list[dict[str, object]]) -> dict[str, Any]:
    xs = [x for series in plot.series for x, _ in series.points] + [guide.value for guide in plot.x_guides]
    ys = [y for series in plot.series for _, y in series.points if y is not None]
    left, right = plot.x_range or (min(0, *xs), max(xs) * 1.04 or 1)
    top = max(0, *ys, *(guide.value for guide in plot.guides)) * 1.1 or 1
    frame = {"width": width, "x": [left, right], "y": [min(0, *ys), top], "unit": one_line(plot.unit)}
    named = plot.series if len(plot.series) <= len(_LINES) else []
    rows = {
        "frame": [frame | {"xTitle": plot.x_title, "ticked": plot.x_ticks is not None}],
        "points": [
            {"series": index % len(_LINES), "line": index, "style": series.style, "x": x, "y": y}
            for index, series in enumerate(plot.series)
            for x, y in series.points
        ],
        "names": [{"series": index, "label": one_line(series.name)} for index, series in enumerate(named)],
        "guides": [vars(guide) | {"label": one_line(guide.label)} for guide in plot.guides],
        "markers": [
            vars(guide) | {"label": one_line(guide.label), "row": row}
            for row, guide in enumerate(plot.x_guides)
        ],
        "spans": [vars(span) for span in plot.spans if span.end >= left and span.start <= right],
        "ticks": [{"x": x, "label": label} for x, label in (plot.x_ticks or {}).items()],
        "tips": tips,
    }
    chart: dict[str, Any] = json.loads(template)
    for table in chart["data"]:
        if table["name"] in rows:
            table["values"] = rows[table["name"]]
    return chart | {"width": width}


def _tips(plot: Plot) -> list[dict[str, object]]:
    """Unseen marks whose descriptions serve screen readers, and the page's tooltips."""

    def reading(series: Series, value: float) -> str:
        return f"{one_line(series.name, 60)}: {quantity(value, plot.unit)}"

    if plot.x_title or all(series.style == "dots" for series in plot.series):
        return [
            {"x": at, "y": value, "tip": f"{plot.x_text(at)} · {reading(series, value)}"}
            for series in plot.series
            for at, value in series.points
            if value is not None
        ]
    readings: dict[float, list[tuple[float, str]]] = defaultdict(list)
    for series in plot.series:
        for at, value in series.points:
            if value is not None:
                readings[at].append((value, reading(series, value)))
    places, step = sorted(readings), 1 + len(readings) // _MOST_TIPS
    # Where strips are fewer than points, each tells of its highest.
    shown = [
        max(places[first : first + step], key=lambda at: max(readings[at]))
        for first in range(0, len(places), step)
    ]
    return [
        {"x": at, "tip": " · ".join([plot.x_text(at), *(text for _, text in readings[at][:6])])}
        for at in shown
    ]
