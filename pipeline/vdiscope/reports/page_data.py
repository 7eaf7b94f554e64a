"""What the page's own views draw from: a small index as JSON, and the readings packed, one JSON line each."""

import base64
import gzip
import json
from collections.abc import Iterable, Sequence
from datetime import timedelta

import polars as pl

from vdiscope.reports.document import Card, Counters, Fleet, Report


def page_data(report: Report, fleet: Fleet | None) -> dict[str, object]:
    counters = next((section.counters for section in report.sections if section.counters), None)
    cards = [card for section in report.sections for card in section.cards]
    return {
        "zone": str(report.clock.zone),
        "machines": list(fleet.machines) if fleet else [],
        "figures": json.loads(_json(fleet.figures if fleet else [])),
        "views": _packed(map(_json, fleet.machines.values() if fleet else [])),
        "evidence": _packed([_json(_evidence(cards))]),
        "counters": counters and _counters(counters),
    }


def _evidence(cards: Sequence[Card]) -> dict[str, object]:
    """Each card's chart, which its machines' views draw again."""
    return {
        card.anchor: {
            name: getattr(card.plot, name) for name in ("title", "unit", "series", "guides", "caption", "low")
        }
        for card in cards
        if card.plot
    }


def _counters(listed: Counters) -> dict[str, object]:
    first = int(listed.traces.select(pl.min("second").floor()).item())
    names: dict[str, int] = {}
    rows = [
        [
            *(
                names.setdefault(name, len(names))
                for name in (each.host, each.object, each.instance, each.counter)
            ),
            each.samples,
            *map(_rounded, (each.min, each.mean, each.p95, each.max, each.trend_per_hour)),
            *(int(time.timestamp()) - first for time in (each.min_at, each.max_at)),
            (listed.steps[each.series] or timedelta()) // timedelta(seconds=1),
        ]
        for each in listed.counters
    ]
    places = {each.series: place for place, each in enumerate(listed.counters)}
    return {
        "first": first,
        "names": list(names),
        "rows": rows,
        "guides": {places[series]: list(map(vars, guides)) for series, guides in listed.guides.items()},
        "leading": [places[series] for series in listed.leading],
        "traces": _packed(_traces(listed, first)),
    }


def _traces(listed: Counters, first: int) -> list[str]:
    """Times are the milliseconds since the point before, which repeat and so pack well."""
    ms = ((pl.col("second") - first) * 1000).round().cast(pl.Int64)
    values = pl.col("high", "low")
    # Whole numbers up to a million stay exact.
    exact = (values == values.floor()) & (values.abs() < 1e6)
    rounded = pl.when(exact).then(values).otherwise(values.round_sig_figs(4))
    lists = listed.traces.with_columns(rounded).group_by("series").agg(values, ms=ms - ms.shift(fill_value=0))
    stepped = pl.Series([series for series, step in listed.steps.items() if step], dtype=pl.UInt64)
    lists = lists.with_columns(pl.when(pl.col("series").is_in(stepped.implode())).then("low"))
    lines = dict(lists.select("series", pl.struct(pl.exclude("series")).struct.json_encode()).iter_rows())
    return [lines[each.series] for each in listed.counters]


def _rounded(value: float | None) -> float | None:
    if value is None:
        return None
    rounded = float(f"{value:.6g}")
    return int(rounded) if rounded.is_integer() and abs(rounded) < 1e15 else rounded


def _json(value: object) -> str:
    return json.dumps(value, default=vars, separators=(",", ":"))


def _packed(lines: Iterable[str]) -> str:
    return base64.b64encode(gzip.compress("\n".join(lines).encode(), 6, mtime=0)).decode()
