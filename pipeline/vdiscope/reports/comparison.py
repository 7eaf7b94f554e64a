"""A comparison as a verdict, a table of differences, and a plot of each with its interval."""

from collections.abc import Sequence

from vdiscope.display import counted, some_of
from vdiscope.reports.clock import Clock
from vdiscope.reports.document import Guide, Plot, Section, Series, Table, Verdict, quantity
from vdiscope.reports.figures import figure_name
from vdiscope.studies.intervals import SAME_WITHIN_PCT
from vdiscope.studies.results import Comparison, Difference, Observation

_MOST_PLOTS = 24
_MOST_DOTS = 300
_VERDICTS = ("worse", "better", "same", "cannot_tell")


def changed_first(row: Difference) -> tuple[int, float]:
    return _VERDICTS.index(row.verdict), -abs(row.change_pct or 0)


def row_name(row: Difference) -> str:
    return figure_name(row.metric) + (f", {row.name}" if row.name else "")


def percent(change: float) -> str:
    digits = f"{abs(change):,.{int(abs(change) < 10)}f}"
    return f"{'' if digits == '0.0' else '+' if change > 0 else '-'}{digits}%"


def _interval(row: Difference) -> str | None:
    return (
        None
        if row.low_pct is None or row.high_pct is None
        else f"{percent(row.low_pct)} to {percent(row.high_pct)}"
    )


def compare_verdict(result: Comparison) -> Verdict:
    """Which is worse and by how much, and then how sure that is and over what period."""
    rows = sorted(result.differences, key=changed_first)
    lead, first = rows[0], _named(result, result.groups[0])
    other = _named(result, lead.group)
    if lead.verdict not in ("worse", "better"):
        others = other if len(result.groups) == 2 else "the others"
        same = sum(row.verdict == "same" for row in rows)
        if same == len(rows):
            headline = f"{first} and {others} are the same, within {SAME_WITHIN_PCT}%"
            return Verdict("answer", _capital(headline), f"That is 95% sure, from {_when(result, lead)}.")
        detail = (
            f"From {_when(result, lead)}, {same} of {counted(len(rows), 'figure')} "
            f"{'is' if same == 1 else 'are'} the same within {SAME_WITHIN_PCT}%, and for the rest the data cannot tell."
        )
        return Verdict("unknown", f"No difference between {first} and {others} could be shown", detail)
    size = "higher" if lead.after > lead.before else "lower"
    size = size if lead.change_pct is None else f"{percent(lead.change_pct)[1:]} {size}"
    mixed = {"worse", "better"} <= {row.verdict for row in rows if row.group == lead.group}
    headline = (
        f"{other} is {'partly ' * mixed}{lead.verdict} than {first}: "
        f"{row_name(lead)} is {size}{' at the same load' * lead.matched}"
    )
    sure = f"It is 95% sure to be {_interval(lead)}" if _interval(lead) else "That is 95% sure"
    sentences = [f"{sure}, from {_when(result, lead)}."]
    for verdict in ("worse", "better"):
        names = [
            row_name(row)
            + (f" in {row.group}" if len(result.groups) > 2 else "")
            + (f" ({percent(row.change_pct)})" if row.change_pct is not None else "")
            for row in rows[1:]
            if row.verdict == verdict
        ]
        title = f"Also {verdict}" if verdict == lead.verdict else verdict.capitalize()
        sentences += [f"{title}: {some_of(names, 3)}."] if names else []
    return Verdict(
        "warning" if lead.verdict == "worse" else "answer", _capital(headline), " ".join(sentences)
    )


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]


def _named(result: Comparison, group: str) -> str:
    return f"the period {group}" if result.groups == ["before", "after"] else f'"{group}"'


def _when(result: Comparison, row: Difference) -> str:
    clock = Clock(result.zone)
    first, other = (result.periods[result.groups.index(name)] for name in (result.groups[0], row.group))
    if not first or not other:
        return row.basis
    if first.overlaps(other):
        start, end = min(first.start, other.start), max(first.end, other.end)
        return f"{row.basis} of {clock.span_text(start, end, year=True)}"
    was, now = (clock.span_text(each.start, each.end, year=each is other) for each in (first, other))
    return f"{row.basis} ({was}, against {now})"


def compare_sections(result: Comparison) -> list[Section]:
    rows = sorted(result.differences, key=changed_first)
    several = len(result.groups) > 2
    first, other = (result.groups[0], "This group" if several else result.groups[1])
    if result.groups == ["before", "after"]:
        first, other = "Before", "After"
    table = differences(rows, first, other, {"group": "Group", "rank": "Rank"} if several else {})
    figures = list(dict.fromkeys((row.metric, row.name) for row in rows))
    plots = [
        _plot(result, [row for row in rows if (row.metric, row.name) == figure])
        for figure in figures[:_MOST_PLOTS]
    ]
    notes: dict[str, list[str]] = {}
    for row in rows:
        if row.note:
            notes.setdefault(row.note, []).append(row_name(row) + f" in {row.group}" * several)
    noted = [{"figure": "; ".join(names), "note": note} for note, names in notes.items()]
    return [
        Section("Differences", " ".join(result.notes), tables=[table]),
        Section(
            "The evidence", f"The first {len(plots)} figures." * (len(figures) > len(plots)), plots=plots
        ),
        Section("Notes", tables=[Table("", {"figure": "Figure", "note": "Note"}, noted)]),
        Section("Each group, as measured", tables=[_groups(result)]),
    ]


def differences(
    rows: Sequence[Difference], first: str, other: str, labels: dict[str, str], pools: Sequence[str] = ()
) -> Table:
    """`first` and `other` head the two sides. `pools` has each row's pool."""
    shown = [
        vars(row)
        | {
            "pool": pools[index] if pools else None,
            "figure": row_name(row),
            "change": None if row.change_pct is None else percent(row.change_pct),
            "interval": _interval(row),
        }
        for index, row in enumerate(rows)
    ]
    headings = {
        "pool": "Pool",
        "figure": "Figure",
        **labels,
        "before": first,
        "after": other,
        "change": "Change",
    }
    headings |= {"interval": "95% interval", "verdict": "Verdict", "basis": "Based on"}
    note = f"Better or worse needs an interval that leaves out zero, and the same needs one within {SAME_WITHIN_PCT}%."
    if any(row.matched for row in rows):
        note += " Machines' figures are matched by load, since more users would otherwise look like a saving."
    return Table("", headings, shown, note, "differences", ("pool", "figure", "change", "verdict"))


def _groups(result: Comparison) -> Table:
    """A row for each group, or a column for each where that is narrower."""
    names = [name for name in (result.table[0] if result.table else ()) if name != "group"]
    note = (
        "These are plain means at each group's own load. They are not matched by load or hour, "
        "so they can differ from the figures above, on which the verdicts rest."
    )
    if len(names) <= max(8, len(result.table)):
        return Table("", {"group": "Group"} | {name: figure_name(name) for name in names}, result.table, note)
    groups = {str(place): row for place, row in enumerate(result.table)}
    rows = [{"figure": figure_name(name)} | {key: row[name] for key, row in groups.items()} for name in names]
    return Table("", {"figure": "Figure"} | {key: row["group"] for key, row in groups.items()}, rows, note)


def _plot(result: Comparison, rows: Sequence[Difference]) -> Plot:
    """Each group is a column of dots, spread sideways in their order. Its interval stands beside it."""
    lead = rows[0]

    def height(value: float) -> float:
        """As a change, since an interval of a few percent would not show on an axis from zero."""
        return 100 * (value / lead.before - 1) if lead.before else value

    members: dict[str, list[Observation]] = {group: [] for group in result.groups}
    for each in result.observations:
        if (each.metric, each.name) == (lead.metric, lead.name):
            members[each.group].append(each)
    series = []
    labels: dict[float, str] = {}
    for place, (group, all_of_it) in enumerate(members.items()):
        shown = all_of_it[:: 1 + len(all_of_it) * len(members) // _MOST_DOTS]
        spread = {place + 0.4 * ((index + 0.5) / len(shown) - 0.5): each for index, each in enumerate(shown)}
        labels |= {at: each.label for at, each in spread.items()}
        series.append(Series(group, [(at, height(each.value)) for at, each in spread.items()], "dots"))
    bars: list[tuple[float, float | None]] = []
    for row in sorted(rows, key=lambda row: result.groups.index(row.group)):
        if row.low_pct is not None and row.high_pct is not None:
            at, ends = result.groups.index(row.group) + 0.32, (row.low_pct, row.high_pct)
            bars += [*((at, end) for end in ends), (at + 0.01, None)]
            labels[at] = f"{row.group}, {_interval(row)}"
    intervals = [f"{row.group}: {_interval(row)}" for row in rows if _interval(row)]
    caption = (
        f"The change from {result.groups[0]}, based on {lead.basis}."
        if lead.before
        else f"Based on {lead.basis}."
    )
    caption += f" The upright line is the 95% interval ({some_of(intervals)})." if intervals else ""
    return Plot(
        row_name(lead),
        "%" if lead.before else "",
        series + [Series("95% interval", bars)] * bool(bars),
        caption,
        [Guide(f"{result.groups[0]}: {quantity(lead.before, '')}", 0, "unknown")],
        x_range=(-0.5, len(members) - 0.5),
        x_ticks={},
        x_text=lambda at: labels.get(at, ""),
    )
