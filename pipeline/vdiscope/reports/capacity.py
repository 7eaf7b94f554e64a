"""The weekly report: what a user costs, whether that changed, and how many more fit."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from vdiscope.display import counted, some_of
from vdiscope.errors import VdiscopeError
from vdiscope.periods import DAY, Period
from vdiscope.reports import figures
from vdiscope.reports.comparison import changed_first, differences, percent, row_name
from vdiscope.reports.document import Report, Section, Table, Verdict
from vdiscope.reports.headroom import capacity_sections, capacity_verdict, headroom
from vdiscope.reports.scope import Scope
from vdiscope.reports.verdict import absence
from vdiscope.studies.capacity import CapacityOptions, capacity
from vdiscope.studies.capacity_results import Capacity
from vdiscope.studies.compare import compare
from vdiscope.studies.groups import CompareOptions
from vdiscope.studies.results import Difference

WEEK = 7 * DAY
# One week has too few days to show a trend.
_HISTORY = 4 * WEEK
_MOST_POOLS = 20
# A cost that rose weeks ago no longer differs from the week before, but still does from the usual.
_DEARER_PCT, _LEAST_HOURS = 10, 8


def capacity_report(scope: Scope) -> Report:
    result, today = _study(scope), _today(scope)
    last_week, changes = _against_last_week(scope, result)
    usual = _against_usual(scope)
    sections = [
        *capacity_sections(result, today),
        last_week,
        Section("Cost per user, as measured", tables=[figures.cost_per_user(scope)]),
        Section("Against baselines", tables=[replace(figures.baselines(scope), title="Published"), usual]),
    ]
    verdict = absence(scope) or _with_cost(capacity_verdict(result, today), _dearer(changes, usual))
    return Report(
        "Capacity",
        scope.subtitle,
        verdict,
        sections if scope.extent else [],
        clock=scope.clock,
        simulated=scope.simulated,
    )


def headroom_section(scope: Scope) -> Section:
    """Capacity in brief."""
    result, today = _study(scope), _today(scope)
    verdict = capacity_verdict(result, today)
    tables = [headroom(result, today)] if any(pool.room for pool in result.pools) else []
    return Section("Room with the largest host gone", f"{verdict.headline}. {verdict.detail}", tables=tables)


def _today(scope: Scope) -> date:
    return scope.period.end.astimezone(scope.clock.zone).date()


def _study(scope: Scope) -> Capacity:
    period = Period(min(scope.period.start, scope.period.end - _HISTORY), scope.period.end)
    return capacity(scope.connection, scope.site, period, CapacityOptions())


def _dearer(changes: Sequence[tuple[str, Difference]], usual: Table) -> str | None:
    """The largest rise in a cost per user."""
    for pool, row in changes:
        if row.verdict == "worse":
            size = "" if row.change_pct is None else f"{percent(row.change_pct)[1:]} "
            return f"In pool {pool}, {row_name(row)} is {size}higher than the week before, at the same load"
    for each in usual.rows:
        if each["change_pct"] >= _DEARER_PCT and each["hours"] >= _LEAST_HOURS:
            return f"In pool {each['pool']}, {each['figure']} is {percent(each['change_pct'])[1:]} above its usual"
    return None


def _with_cost(room: Verdict, dearer: str | None) -> Verdict:
    if not dearer:
        return room
    if room.level == "warning":
        return replace(room, detail=f"{room.detail} {dearer}.")
    return Verdict("warning", dearer, f"{room.headline}. {room.detail}")


def _against_last_week(scope: Scope, result: Capacity) -> tuple[Section, list[tuple[str, Difference]]]:
    title = "Against the week before"
    before = Period(scope.period.start - WEEK, scope.period.start)
    earlier = scope.over(before).extent
    if earlier is None or earlier.end - earlier.start < DAY:
        return Section(title), []
    changes: list[tuple[str, Difference]] = []
    lacking = []
    for pool in sorted(result.pools, key=lambda pool: -(pool.users_peak or 0))[:_MOST_POOLS]:
        options = CompareOptions(before=before, after=scope.period, pool=pool.pool, metrics=("*_per_user",))
        try:
            found = compare(scope.connection, scope.site, Period(before.start, scope.period.end), options)
        except VdiscopeError:
            lacking.append(str(pool.pool))
            continue
        changes += [(str(pool.pool), row) for row in found.differences]
    if not changes:
        return Section(title), []
    changes.sort(key=lambda change: changed_first(change[1]))
    pools, rows = zip(*changes, strict=True)
    changed = sum(row.verdict in ("worse", "better") for row in rows)
    text = (
        f"At the same load and hours, and with passing incidents left out, {changed} of "
        f"{counted(len(rows), 'figure')} could be shown to have changed. So they differ from those as measured."
    )
    text += f" There is nothing to compare for {some_of(lacking)}." if lacking else ""
    text += f" These are the {_MOST_POOLS} largest pools." if len(result.pools) > _MOST_POOLS else ""
    return Section(title, text, tables=[differences(rows, "Week before", "This week", {}, pools)]), changes


def _against_usual(scope: Scope) -> Table:
    rows = scope.ask(
        """SELECT pool, role, metric, count(*) AS hours, sum(per_user * users) / sum(users) AS measured,
               sum(usual_per_user * users) / sum(users) AS usual, 100 * (measured / usual - 1) AS change_pct
           FROM site_baselines WHERE time >= $start AND time < $end AND usual_per_user > 0 AND per_user IS NOT NULL
           GROUP BY 1, 2, 3 ORDER BY abs(measured / usual - 1) DESC, 1, 2, 3"""
    )
    names = {name: metric.per_user or name for name, metric in scope.site.catalog.figures.items()}
    return Table(
        "Each pool's own usual",
        {
            "pool": "Pool",
            "role": "Measured on",
            "figure": "Figure",
            "hours": "Busy hours",
            "measured": "Measured",
            "usual": "Usual",
            "change_pct": "Difference %",
        },
        [
            row | {"figure": figures.figure_name(names[row["metric"]])}
            for row in rows
            if row["metric"] in names
        ],
        "These are of busy hours only, and the usual is what the pool's history gives for the same load. "
        "The largest differences come first.",
        "usual",
        ("pool", "role", "figure", "change_pct"),
    )
