"""Pages for the studies: capacity, compare and knee. Each answers its question in its first two sentences."""

from collections.abc import Mapping
from pathlib import Path

from vdiscope.display import number_text, some_of
from vdiscope.reports.clock import Clock, day_text
from vdiscope.reports.comparison import compare_sections, compare_verdict
from vdiscope.reports.document import Guide, Level, Plot, Report, Section, Series, Table, Verdict, quantity
from vdiscope.reports.figures import figure_name
from vdiscope.reports.headroom import capacity_sections, capacity_verdict
from vdiscope.reports.page import write_page
from vdiscope.studies.capacity_results import RESOURCE_NAMES, Capacity
from vdiscope.studies.results import Comparison, Knee, LoadCurve, Turning

_MOST_CURVES = 24


def write_capacity(result: Capacity, path: Path, *, simulated: bool = False) -> None:
    days = [day for growth in result.growth for day, _ in growth.peaks]
    subtitle = f"Busy hours from {day_text(min(days))} to {day_text(max(days))}" if days else ""
    today = max(days, default=None)
    if days:
        sections = capacity_sections(result, today)
    else:
        sections = [Section("The baseline", " ".join(note for pool in result.pools for note in pool.notes))]
    verdict, clock = capacity_verdict(result, today), Clock(result.zone)
    write_page(Report("Capacity", subtitle, verdict, sections, clock=clock, simulated=simulated), path)


def write_compare(result: Comparison, path: Path, *, simulated: bool = False) -> None:
    subtitle = f"{some_of(result.groups[1:])} against {result.groups[0]}"
    verdict, sections, clock = compare_verdict(result), compare_sections(result), Clock(result.zone)
    write_page(Report("Comparison", subtitle, verdict, sections, clock=clock, simulated=simulated), path)


def write_knee(result: Knee, path: Path, *, simulated: bool = False) -> None:
    first, clock = result.turnings[0], Clock(result.zone)
    headings = {
        "host": "Machine",
        "run": "Run",
        "name": "Name",
        "knee": f"Knee ({_load(first)})",
        "safe": "Safe load",
        "highest_load": "Highest load",
        "criterion": "The response",
        "resource": "What ran out",
        "note": "Note",
    }
    rows = [vars(row) | {"resource": _resource(row)} for row in result.turnings]
    curves = [(row, curve) for row, curve in zip(result.turnings, result.curves, strict=True) if curve.points]
    sections = [
        Section("Response against load", plots=[_knee_plot(*each, clock) for each in curves[:_MOST_CURVES]]),
        Section("Result", tables=[Table("", headings, rows, "The safe load is 70% of the knee.")]),
    ]
    subtitle = f"{figure_name(first.response)} against {_load(first)}"
    write_page(
        Report("The knee", subtitle, knee_verdict(result), sections, clock=clock, simulated=simulated), path
    )


def knee_verdict(result: Knee) -> Verdict:
    rows = result.turnings
    if reached := [row for row in rows if row.reached]:
        row = min(reached, key=lambda row: row.knee or 0)
        passed = f"its {_response(row)} {row.criterion}"
        if row.knee is None:
            return Verdict(
                "warning", f"{_which(row)} is past its knee at the lowest load", f"Already there {passed}."
            )
        ran_out = f", and {_resource(row)} runs out" if row.limiting_resource else ""
        lowest = f" That is the lowest knee of {len(rows)} curves." * (len(rows) > 1)
        headline = f"{_which(row)} has its knee at {row.knee:,} {_load(row)}, so keep it to {row.safe:,}"
        return Verdict("answer", headline, f"Beyond the knee {passed}{ran_out}.{lowest}")
    if calm := [row for row in rows if row.reached is False]:
        row = min(calm, key=lambda row: row.highest_load)
        return Verdict(
            "answer",
            f"{_which(row)} shows no knee up to {number_text(row.highest_load)} {_load(row)}",
            "That is the highest load that was seen and no maximum, so ramp further to find the knee.",
        )
    return Verdict("unknown", "There is too little data to find a knee", rows[0].note or "")


def _which(row: Turning) -> str:
    return row.host + "".join(f" ({label})" for label in (row.run, row.name) if label and label != row.host)


def _load(row: Turning) -> str:
    return row.load if row.load in ("users", "connections") else figure_name(row.load)


def _response(row: Turning) -> str:
    name = figure_name(row.response)
    return name if name[:2].isupper() or name.startswith("App-V") else name[0].lower() + name[1:]


def _resource(row: Turning) -> str | None:
    names = RESOURCE_NAMES | {"web": "the web server's thread pool", "broker": "the broker's thread pool"}
    return row.limiting_resource and names.get(row.limiting_resource, row.limiting_resource)


def _knee_plot(row: Turning, curve: LoadCurve, clock: Clock) -> Plot:
    def guides(levels: Mapping[str, Level], unit: str) -> list[Guide]:
        known = {name: value for name in levels if (value := getattr(row, name)) is not None}
        return [
            Guide(f"{name} {quantity(value, unit)}", value, levels[name]) for name, value in known.items()
        ]

    levels = guides({"baseline": "unknown", "limit": "warning"}, curve.unit)
    loads = guides({"safe": "ok", "knee": "critical"}, "")
    caption = f"{clock.span_text(curve.period.start, curve.period.end, year=True)}."
    series = [Series("readings", curve.points, "dots")]
    if curve.medians:
        caption += " The line is what is judged: the median at each load, evened out so that it never falls."
        series.append(Series("median", curve.medians))
    title = f"{_which(row)}: {figure_name(row.response)}"
    return Plot(title, curve.unit, series, caption, levels, loads, x_title=_load(row))
