"""Applies a rule to readings, and gives each finding in parts of an hour."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta

import polars as pl

from vdiscope.definitions.rules import Rule
from vdiscope.detect.windows import Cadence, Readings, evaluate
from vdiscope.model.expressions import HOUR_OF, checked, number
from vdiscope.store.derived import TIME

# Critical readings up to this far apart are one stretch, and so long after the last one an incident still is critical.
CRITICAL_GAP = timedelta(minutes=30)
# What tells one finding from another, beside its start.
FINDING_NAME = ("rule", "host", "pool", "instance", "user_name")
FINDING_KEY = ("time", *FINDING_NAME)
SUBJECT = pl.struct(pl.coalesce("host", "pool"), "instance", "user_name")
_MICROS_IN_A_MINUTE = 60_000_000
_MOST_DEPTH = 2.0
_EXPRESSIONS = ("only", "when", "scale")


@dataclass(frozen=True)
class Parts:
    parts: pl.DataFrame
    # Each part's key, with a `person` who had one of its bad readings, and the `session_host` that they were on.
    people: pl.DataFrame


def inputs_of(rule: Rule) -> set[str]:
    names = {rule.metric}
    for key in _EXPRESSIONS:
        try:
            names.update(pl.sql_expr(getattr(rule, key) or "1").meta.root_names())
        except pl.exceptions.PolarsError as error:
            raise rule.place.at(key).error(str(error).splitlines()[0]) from None
    return names


def check_expressions(rule: Rule, schema: Mapping[str, pl.DataType]) -> None:
    for key in _EXPRESSIONS:
        if sql := getattr(rule, key):
            checked(sql, schema, rule.place.at(key), test=key != "scale")


def finding_parts(rule: Rule, cadence: Cadence, readings: pl.LazyFrame) -> Parts:
    """`readings` has time, value and `rule_inputs.LABELS`."""
    try:
        rows = _of_suspects(rule, readings)
    except pl.exceptions.PolarsError as error:
        raise rule.place.error(f"the rule fails on the data: {str(error).splitlines()[0]}") from None
    if rows.is_empty():
        return Parts(pl.DataFrame(), pl.DataFrame())
    arrays = rows.select(
        pl.col("subject").rle_id().cast(pl.Int64),
        pl.col("time").dt.epoch("us") / _MICROS_IN_A_MINUTE,
        "level",
        pl.col("machine").rank("dense").fill_null(0).cast(pl.Int64),
        pl.col("capture").fill_null(float("inf")),
    )
    verdicts = evaluate(rule, cadence, Readings(*(column.to_numpy() for column in arrays)))
    active = rows[verdicts.rows].hstack(pl.DataFrame(vars(verdicts)))
    parts = labelled(_by_hour(rule, cadence, active.lazy()), rule).collect()
    people = (
        parts.select(*FINDING_KEY, "rule_table", "person")
        .explode("person")
        .unnest("person")
        .drop_nulls("person")
    )
    return Parts(parts.drop("person"), people)


def _of_suspects(rule: Rule, readings: pl.LazyFrame) -> pl.DataFrame:
    """The readings of each subject that ever passes the raise level, with their `level`, in order."""
    judged = pl.sql_expr(rule.when).fill_null(False) if rule.when else pl.lit(True)
    readings = (
        readings.filter(~pl.col("role").is_in(rule.not_on).fill_null(False))
        .filter(pl.sql_expr(rule.only or "true"))
        .with_columns(scale=number(rule.scale or "1"))
        .filter(pl.col("scale") > 0)
        .with_columns(level=pl.when(judged).then(pl.col("value") / pl.col("scale") * rule.sign))
    )
    if rule.timing_kind:
        # The expressions may name who waited, but a finding is of all who did.
        readings = readings.with_columns(user_name=pl.lit(None, pl.String))
    past = (pl.col("level") > rule.raise_level * rule.sign).fill_null(False)
    if readings.filter(past).select("time").head(1).collect().is_empty():
        return pl.DataFrame()
    return (
        readings.with_columns(subject=SUBJECT.hash(), past=past)
        .filter(pl.col("past").any().over("subject"))
        .sort("subject", "time", "value", "machine")
        .collect()
    )


def _by_hour(rule: Rule, cadence: Cadence, active: pl.LazyFrame) -> pl.LazyFrame:
    time, level, step = pl.col("time"), pl.col("level"), cadence.step
    worst, typical, critical = level.arg_max(), level.arg_sort().get(pl.len() // 2), time.filter("critical")
    calm_until = (pl.col("calm_until").last() * 60_000).round().cast(pl.Int64) * 1000
    end = time + (pl.duration(minutes=pl.col("lasts").cast(pl.Int64)) if cadence.continuous else step)
    limit = pl.when("critical").then(rule.critical_level).otherwise(rule.raise_level)
    return (
        active.group_by("finding", HOUR_OF.alias("hour"))
        .agg(
            time.min(),
            pl.col("host", "instance", "user_name", "process", "detail", "cleared").last(),
            pl.col("role", "pool", "parent_host").drop_nulls().first(),
            pl.col("critical").any(),
            pl.col("scale").get(worst),
            pl.struct("person", session_host="machine").unique(),
            level.get(typical),
            last_seen_at=end.max(),
            open_until=calm_until.cast(TIME) + cadence.gap,
            found_at=time.filter("found").min() + step,
            critical_found_at=time.filter("critical_found").min() + step,
            critical_since=critical.filter((critical.diff() > CRITICAL_GAP + step).fill_null(True)).max(),
            critical_until=end.filter("critical").max(),
            short_capture=pl.col("short_capture").filter("found").min(),
            readings=pl.len(),
            peak=pl.col("value").get(worst),
            typical=pl.col("value").get(typical),
            expected=pl.col("scale").get(typical) if rule.scale else pl.lit(None, pl.Float64),
            users_affected=pl.col("users").max(),
        )
        .with_columns(threshold=pl.col("scale") * limit, depth=depth(rule, level))
    )


def depth(rule: Rule, level: pl.Expr) -> pl.Expr:
    """How bad it is, on one scale for all rules: 0 at the raise level, 1 at the critical one, and at most 2."""
    excess = level - rule.raise_level * rule.sign
    if rule.critical_level is None:
        return (excess / (abs(rule.raise_level) or 1)).clip(0, 1)
    if rule.critical_level == rule.raise_level:
        return pl.lit(1.0)
    return (excess / abs(rule.critical_level - rule.raise_level)).clip(0, _MOST_DEPTH)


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
        felt=pl.lit(rule.felt),
    )
