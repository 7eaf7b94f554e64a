"""Figures over time, as plots."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

import polars as pl

from vdiscope.definitions.inventory import HYPERVISORS
from vdiscope.definitions.rules import Rule
from vdiscope.detect.rule_inputs import SOURCES, Request, readings_for
from vdiscope.model.formulas import MAX_GAP
from vdiscope.periods import HOUR, MINUTE, Period
from vdiscope.query.records import Record
from vdiscope.reports.clock import duration_text, step_for, step_text
from vdiscope.reports.document import Guide, Level, Plot, Point, Series, Span, quantity
from vdiscope.reports.scope import Scope

_MOST_POINTS = 120
_MOST_LINES = 5
_MOST_CHANGES = 3
OF_A_MACHINE = ("host_minutes", "instance_minutes")
_OVERVIEW = {
    "users": "Users",
    "cpu_pct": "CPU",
    "cpu_ready_pct": "CPU ready",
    "mem_used_gb": "Memory in use",
    "mem_available_gb": "Memory available",
    "disk_latency_ms": "Disk latency",
    "iops": "IOPS",
    "net_kbps": "Network",
    "aspnet_queue": "ASP.NET queue",
}
_BUCKET = "time_bucket($step, time, TIMESTAMPTZ '1970-01-01 00:00Z')"


def finding_plot(scope: Scope, findings: Sequence[Record], span: Period, level: Level) -> Plot | None:
    """The readings behind findings of one rule, over `span` and some time either side. The first finding leads."""
    lead = findings[0]
    rule = scope.site.rules.get(lead["rule"])
    if rule is None:
        return None
    start, end = span.start, span.end
    shaded = Span(start.timestamp(), end.timestamp(), level)
    cadence = SOURCES[rule.table].cadence if rule.table in SOURCES else None
    # A deviation shows only against days of the usual.
    least = 48 * HOUR if rule.table == "site_baselines" else 6 * cadence.step if cadence else MINUTE
    margin = max((end - start) / 2, least, 30 * MINUTE)
    around = scope.over(Period(start - margin, min(end + margin, scope.as_of)))
    if around.extent is None:
        return None
    around = scope.over(Period(min(start, around.extent.start), max(end, around.extent.end)))
    subjects = list(dict.fromkeys(map(_Subject.of, findings)))[:_MOST_LINES]
    if cadence is None:
        return _silence_plot(around, subjects, step_for(around.period, _MOST_POINTS), shaded)
    step = step_for(around.period, _MOST_POINTS, max(MINUTE, cadence.step))
    readings = _readings(around, rule, findings[0], subjects, step)
    series = [
        Series(
            subject.name_among(subjects),
            _points(readings.filter(subject.rows).to_dicts(), step, joined=cadence.continuous),
            "line" if cadence.continuous else "dots",
        )
        for subject in subjects
    ]
    # The minutes of a snapshot make no line. Its counters are drawn sample by sample instead.
    if max(len(each.points) for each in series) < (3 if lead["short_capture"] else 1):
        return None
    worst = f"The {'highest' if rule.sign > 0 else 'lowest'}{' minute' * cadence.continuous} in each {step_text(step)}."
    plot = time_plot(
        around,
        rule.title,
        "failed" if rule.metric == "failed" else lead["unit"],
        series,
        _meaning(scope, rule) + ("Minute by minute." if cadence.continuous and step == MINUTE else worst),
        [] if rule.metric == "failed" else _finding_guides(rule, lead),
        [shaded],
        [subject.place for subject in subjects],
    )
    return replace(plot, low=rule.sign < 0)


class _Subject(NamedTuple):
    # A machine or a pool.
    place: str
    instance: str | None
    user_name: str | None

    @staticmethod
    def of(finding: Record) -> "_Subject":
        return _Subject(finding["host"] or finding["pool"], finding["instance"], finding["user_name"])

    @property
    def rows(self) -> pl.Expr:
        return pl.all_horizontal(pl.col(name).eq_missing(pl.lit(own)) for name, own in self._asdict().items())

    def name_among(self, others: Sequence["_Subject"]) -> str:
        """The parts that tell it from the others."""
        differing = [own for own, *theirs in zip(self, *others, strict=True) if own and len(set(theirs)) > 1]
        return " ".join(differing) or self.user_name or self.place


def overview(scope: Scope, baselines: Sequence[Record]) -> list[Plot]:
    """The main figures of the leading machines, with their thresholds, baselines and findings."""
    if scope.extent is None or scope.extent.end - scope.extent.start <= MINUTE:
        return []
    scope_hosts = [host for host in scope.hosts if host["role"] in HYPERVISORS] or scope.hosts
    hosts = [host["host"] for host in scope_hosts[: _MOST_LINES + 1]]
    per_user = {row["metric"]: row["figure"] for row in baselines if row["metric"].endswith("_per_user")}
    titles = {
        name: title for name, title in (_OVERVIEW | per_user).items() if name in scope.site.catalog.figures
    }
    step = step_for(scope.extent, _MOST_POINTS)
    means = ", ".join(f'{scope.rollup(name)} AS "mean_{name}"' for name in titles)
    rows = scope.ask(
        f"""SELECT host, {_BUCKET} AS at, {means} FROM stored.host_minutes
            WHERE time >= $start AND time < $end AND list_contains($hosts, host) GROUP BY 1, 2 ORDER BY 2""",
        step=step,
        hosts=hosts,
    )
    plots = []
    for name, title in titles.items():
        series = [
            Series(
                host,
                _points([row | {"value": row[f"mean_{name}"]} for row in rows if row["host"] == host], step),
            )
            for host in sorted(hosts)
        ]
        if 2 * sum(bool(each.points) for each in series) < max(len(hosts), 1):
            continue
        unit = scope.site.catalog.figures[name].unit
        references = {row["reference"] for row in baselines if row["metric"] == name and row["host"] in hosts}
        guides = [
            Guide(f"baseline {quantity(value, unit)}", value, "unknown") for value in sorted(references)
        ]
        guides += level_guides(scope, name)[:1]
        spans = {
            Span(each["started_at"].timestamp(), each["last_seen_at"].timestamp(), each["severity"]): None
            for each in scope.findings
            if each["metric"] == name and (each["host"] in hosts or each["parent_host"] in hosts)
        }
        caption = f"Means over {duration_text(step)}." + " Findings are shaded." * bool(spans)
        plots.append(
            time_plot(scope.over(scope.extent), title, unit, series, caption, guides, list(spans)[:50])
        )
    return plots


def level_guides(scope: Scope, metric: str) -> list[Guide]:
    """The warning and critical levels of the first rule that holds a figure to fixed ones."""
    rule = next(
        (
            each
            for each in scope.site.rules.values()
            if each.metric == metric and each.table in OF_A_MACHINE and not each.scale
        ),
        None,
    )
    if rule is None:
        return []
    levels = {"warning": rule.raise_level, "critical": rule.critical_level}
    unit = scope.site.catalog.figures[metric].unit
    return [_guide(severity, level, unit) for severity, level in levels.items() if level is not None]


def change_guides(scope: Scope, places: Sequence[str]) -> list[Guide]:
    """The latest changes that were marked for these machines or pools, or for the whole estate."""
    if not scope.changes:
        return []
    touched = {*places, *(host["pool"] for host in scope.hosts if host["host"] in places), None}
    return [
        Guide(each.text, each.time.timestamp(), "answer")
        for each in scope.changes
        if (each.host or each.pool) in touched
    ][-_MOST_CHANGES:]


def _meaning(scope: Scope, rule: Rule) -> str:
    if rule.timing_kind:
        return "Time taken. " if rule.metric == "ms" else "1 is a failure. "
    figure = scope.site.catalog.figures.get(rule.metric)
    if figure is None or rule.table not in (*OF_A_MACHINE, "site_baselines"):
        return ""
    about = figure.about.split(". ")[0].rstrip(".").replace("`", "")
    return about + ", for each user" * (rule.table == "site_baselines") + ". "


def _finding_guides(rule: Rule, finding: Record) -> list[Guide]:
    """The finding's own threshold, which may date from other levels than the rule has now."""
    unit, threshold = finding["unit"], finding["threshold"]
    critical = finding["severity"] == "critical"
    guides = [_guide(finding["severity"], threshold, unit)]
    if rule.scale:
        reference = finding["expected"] or threshold / (
            (critical and rule.critical_level) or rule.raise_level
        )
        word = "usual" if rule.table == "site_baselines" else "baseline"
        guides.append(Guide(f"{word} {quantity(reference, unit)}", reference, "unknown"))
    elif critical and rule.raise_level != threshold:
        guides.append(_guide("warning", rule.raise_level, unit))
    return guides


def _guide(severity: str, value: float, unit: str) -> Guide:
    return Guide(
        f"{severity} {quantity(value, unit)}", value, "critical" if severity == "critical" else "warning"
    )


def _readings(
    scope: Scope, rule: Rule, worst: Record, subjects: Sequence[_Subject], step: timedelta
) -> pl.DataFrame:
    """The very readings that the rule had, as the worst `value` of each step and subject, `at` its own time."""
    source, places = SOURCES[rule.table], [each.place for each in subjects]
    wanted = pl.col("host" if worst["host"] else "pool").is_in(places)
    inputs = source.read(Request([rule], scope.tables, scope.site, scope.period, wanted))
    value = pl.col("value")
    worst_first = [-value * rule.sign, pl.col("time")]
    # One that the rule passed over, such as an idle disk's latency, must not outdo the finding's worst.
    judged = pl.sql_expr(rule.when or "true").fill_null(False) | (
        value * rule.sign <= worst["peak"] * rule.sign
    )
    return (
        readings_for(rule, inputs)
        .filter(pl.sql_expr(rule.only or "true"), judged, value.is_not_null())
        .group_by(
            "instance",
            # A finding on timings is of all who waited.
            user_name=pl.lit(None, pl.String) if rule.timing_kind else "user_name",
            place=pl.coalesce("host", "pool"),
            step=pl.col("time").dt.truncate(step),
        )
        .agg(value.sort_by(worst_first).first(), at=pl.col("time").sort_by(worst_first).first())
        .sort("at")
        .collect()
    )


def _silence_plot(scope: Scope, subjects: Sequence[_Subject], step: timedelta, span: Span) -> Plot | None:
    sql = f"""SELECT {_BUCKET} AS at, max(users) AS value FROM host_minutes
              WHERE host = $host AND time >= $start AND time < $end GROUP BY 1 ORDER BY 1"""
    series = [
        Series(host, _points(scope.ask(sql, step=step, host=host), step))
        for host in dict.fromkeys(each.place for each in subjects)
    ]
    if not any(each.points for each in series):
        return None
    return time_plot(
        scope, "Users", "users", series, "Users, until the data stopped. The silence is shaded.", [], [span]
    )


def _points(rows: Sequence[Record], step: timedelta, *, joined: bool = True) -> list[Point]:
    points: list[Point] = []
    for row in rows:
        if row["value"] is not None:
            time = row["at"].timestamp()
            if joined and points and time - points[-1][0] > max(2 * step - MINUTE, MAX_GAP).total_seconds():
                points.append((time - 1, None))
            points.append((time, row["value"]))
    return points


def time_plot(
    scope: Scope,
    title: str,
    unit: str,
    series: Sequence[Series],
    caption: str,
    guides: Sequence[Guide],
    spans: Sequence[Span],
    places: Sequence[str] = (),
) -> Plot:
    if unit == "ms" and any(value and value >= 5000 for each in series for _, value in each.points):
        unit = "s"
        series = [replace(each, points=[(x, y and y / 1000) for x, y in each.points]) for each in series]
        guides = [replace(guide, value=guide.value / 1000) for guide in guides]
    first = min(scope.period.start.timestamp(), *(each.points[0][0] for each in series if each.points))
    return Plot(
        title,
        unit,
        series,
        caption,
        guides,
        change_guides(scope, places or [each.name for each in series]),
        spans,
        x_range=(first, scope.period.end.timestamp()),
        x_ticks=scope.clock.ticks(scope.period, 6),
        x_text=scope.clock.stamp_text,
    )
