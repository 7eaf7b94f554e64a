"""Applies a rule to readings.

A finding starts with a run of readings past the raise level that lasts the rule's duration. It holds while
readings stay past the clear level, but for a bounded time after the last such run. So whether a reading is part
of a finding depends only on readings within `reach` of it, and any period can be recomputed alone.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta

import polars as pl

from vdiscope.definitions.rules import Rule
from vdiscope.model.expressions import HOUR_OF, checked, number
from vdiscope.model.formulas import MAX_GAP
from vdiscope.periods import HOUR, MINUTE


@dataclass(frozen=True)
class Pace:
    step: timedelta
    # Readings further apart than this are not in a row.
    gap: timedelta

    @property
    def hold(self) -> timedelta:
        return 2 * self.gap


PACES: Mapping[str, Pace] = {
    "host_minutes": Pace(MINUTE, MAX_GAP),
    "instance_minutes": Pace(MINUTE, MAX_GAP),
    "timings": Pace(timedelta(seconds=1), timedelta(minutes=30)),
    # Only busy hours are judged, and a long weekend may lie between two.
    "site_baselines": Pace(HOUR, timedelta(hours=72)),
}
# Critical readings up to this far apart are one spell, and so long after the last one an incident still is critical.
SPELL_GAP = timedelta(minutes=30)
_MACHINES_THAT_SHOW_A_POOL = 3
SUBJECT = pl.struct(pl.coalesce("host", "pool"), "instance")


def reach(rule: Rule) -> tuple[timedelta, timedelta]:
    """How far before and after a reading lie the readings that its verdict depends on."""
    pace = PACES[rule.table]
    run = max(rule.minutes * MINUTE + pace.gap, rule.readings * pace.gap)
    return run + pace.hold, run + pace.gap


def inputs_of(rule: Rule) -> set[str]:
    expressions = filter(None, (rule.only, rule.when, rule.scale))
    return {rule.metric}.union(*(pl.sql_expr(sql).meta.root_names() for sql in expressions))


def check_rule(rule: Rule, metrics: set[str], schema: Mapping[str, pl.DataType]) -> None:
    if rule.metric not in metrics:
        raise rule.place.at("metric").error(f'{rule.table} has no metric "{rule.metric}"')
    for key in ("only", "when", "scale"):
        if sql := getattr(rule, key):
            checked(sql, schema, rule.place.at(key), test=key != "scale")


def finding_parts(rule: Rule, readings: pl.LazyFrame) -> pl.DataFrame:
    """`readings` has time, machine, host, instance, role, pool, parent_host, users, user_name and value."""
    try:
        return _finding_parts(rule, readings)
    except pl.exceptions.PolarsError as error:
        raise rule.place.error(f"the rule fails on the data: {str(error).splitlines()[0]}") from None


def _finding_parts(rule: Rule, readings: pl.LazyFrame) -> pl.DataFrame:
    judged = pl.sql_expr(rule.when).fill_null(False) if rule.when else pl.lit(True)
    readings = (
        readings.filter(~pl.col("role").is_in(rule.not_on).fill_null(False))
        .filter(pl.sql_expr(rule.only or "true"))
        .with_columns(scale=number(rule.scale or "1"))
        .filter(pl.col("scale") > 0)
        .with_columns(level=pl.when(judged).then(pl.col("value") / pl.col("scale") * rule.sign))
    )

    def past(level: float) -> pl.Expr:
        return (pl.col("level") > level * rule.sign).fill_null(False)

    if readings.filter(past(rule.raise_level)).select("time").head(1).collect().is_empty():
        return pl.DataFrame()
    pace, time = PACES[rule.table], pl.col("time")
    rows = (
        readings.with_columns(subject=SUBJECT.hash())
        .filter(past(rule.raise_level).any().over("subject"))
        .sort("subject", "time", "value")
        .with_columns(
            apart=((pl.col("subject").shift() != pl.col("subject")) | (time.diff() > pace.gap)).fill_null(
                True
            )
        )
    )

    def runs(flag: pl.Expr) -> pl.Expr:
        return (pl.col("apart") | flag.ne_missing(flag.shift())).cum_sum()

    # True from the reading with which a run has lasted long enough.
    enough = (time - time.min() + MINUTE >= rule.minutes * MINUTE) & (time.cum_count() >= rule.readings)
    if rule.by_pool:
        enough &= pl.col("machine").is_first_distinct().cum_sum() >= _MACHINES_THAT_SHOW_A_POOL

    def within_runs(level: float | None, test: pl.Expr) -> pl.Expr:
        return pl.lit(False) if level is None else past(level) & test.over(runs(past(level)))

    active, worst, critical = pl.col("active"), pl.col("level").arg_max(), time.filter("critical")
    raised_at = pl.when("raised").then(time).forward_fill().over(runs(past(rule.clear_level)))
    parts = (
        rows.with_columns(
            found=within_runs(rule.raise_level, enough),
            raised=within_runs(rule.raise_level, enough.any()),
            critical=within_runs(rule.critical_level, enough.any()),
        )
        .with_columns(active=(time - raised_at <= pace.hold).fill_null(False))
        .with_columns(run=runs(active), cleared=(~pl.col("apart") & ~active).shift(-1).fill_null(False))
        .filter(active)
        .group_by("run", HOUR_OF.alias("hour"))
        .agg(
            time.min(),
            pl.col("host", "instance", "cleared").last(),
            pl.col("role", "pool", "parent_host").drop_nulls().first(),
            pl.col("critical").any(),
            pl.col("scale").get(worst),
            last_seen_at=time.max() + pace.step,
            found_at=time.filter("found").min() + pace.step,
            critical_since=critical.filter((critical.diff() > SPELL_GAP + pace.step).fill_null(True)).max(),
            critical_until=critical.max() + pace.step,
            peak=pl.col("value").get(worst),
            users_affected=pl.coalesce(
                pl.col("users").max(), pl.col("user_name").drop_nulls().n_unique().replace(0, None)
            ),
        )
    )
    return (
        labelled(parts, rule)
        .with_columns(
            threshold=pl.col("scale")
            * pl.when("critical").then(rule.critical_level).otherwise(rule.raise_level),
            expected=pl.col("scale") if rule.scale else None,
        )
        .collect()
    )


def labelled(parts: pl.LazyFrame, rule: Rule) -> pl.LazyFrame:
    """Adds what history needs of the rule, should the rule be changed or taken out later."""
    return parts.with_columns(
        severity=pl.when("critical").then(pl.lit("critical")).otherwise(pl.lit("warning")),
        rule=pl.lit(rule.name),
        rule_table=pl.lit(rule.table),
        kind=pl.lit(rule.kind),
        resource=pl.lit(rule.resource),
        title=pl.lit(rule.title),
        sign=pl.lit(rule.sign),
    )
