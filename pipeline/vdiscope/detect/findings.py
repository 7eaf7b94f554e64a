"""Joins the hourly parts of findings."""

from collections.abc import Mapping
from datetime import datetime, timedelta

import polars as pl

from vdiscope.detect.rules import CRITICAL_GAP, SUBJECT
from vdiscope.detect.silence import FILE

# The time that the jobs may take to bring in a finding's next reading.
_CATCHING_UP = timedelta(minutes=15)


def with_finding_start(parts: pl.DataFrame) -> pl.DataFrame:
    """The parts in order, each with the number of its `finding` and the time at which that `started_at`."""
    key, time = pl.col("key"), pl.col("time")
    continues = (key == key.shift()) & ~pl.col("cleared").shift() & (time <= pl.col("open_until").shift())
    return (
        parts.with_columns(key=pl.struct("rule", SUBJECT.alias("subject")).hash())
        .sort("key", "time", "last_seen_at")
        .with_columns(finding=(~continues.fill_null(False)).cum_sum())
        .with_columns(started_at=time.first().over("finding"))
    )


def findings(parts: pl.DataFrame, newest_data: datetime, behind: Mapping[str, timedelta]) -> pl.DataFrame:
    """A finding lasts if nothing has cleared it and it reaches the newest data of the estate.

    `parts` come from `with_finding_start`. `behind` says how slow the clocks of some machines are.
    """
    critical, badness = pl.col("severity") == "critical", pl.col("peak") * pl.col("sign")
    since, until = pl.col("critical_since"), pl.col("critical_until")
    earlier = until.forward_fill().shift().over("finding")
    gap = pl.max_horizontal(pl.col("open_until") - pl.col("last_seen_at"), CRITICAL_GAP)
    lag = pl.col("host").replace_strict(behind, default=timedelta(0), return_dtype=pl.Duration("us"))
    # The silence of a live feed is measured against live data alone.
    live_silence = (pl.col("kind") == "silence") & (pl.col("instance") != FILE)
    lasts = ~pl.col("cleared") & (live_silence | (pl.col("open_until") + lag >= newest_data))
    return (
        parts.with_columns(critical_since=pl.when((since - earlier > gap).fill_null(True)).then(since))
        .group_by("finding")
        .agg(
            pl.col("time").first(),
            pl.col("rule", "rule_table", "kind", "resource", "title", "felt").last(),
            pl.col("host", "instance", "user_name", "process", "detail").last(),
            pl.col("last_seen_at", "open_until", "cleared").last(),
            pl.col("role", "pool", "parent_host").drop_nulls().first(),
            pl.col("severity", "threshold").sort_by(critical, badness, "time").last(),
            pl.col("peak").sort_by(badness).last(),
            pl.col("users_affected", "critical_since", "critical_until").max(),
            pl.col("found_at", "critical_found_at", "short_capture").min(),
        )
        .join(_typical_part(parts), on="finding")
        .with_columns(
            pl.col("short_capture").fill_null(False),
            ended_at=pl.when(~lasts).then("last_seen_at"),
            stale_at=pl.col("open_until") + lag + _CATCHING_UP,
        )
    )


def _typical_part(parts: pl.DataFrame) -> pl.DataFrame:
    """The one that holds the median reading, if each reading is taken as the median of its hour."""
    readings = pl.col("readings").fill_null(1)
    size = pl.col("typical") / pl.col("expected").fill_null(1) * pl.col("sign")
    return (
        parts.sort("finding", size, "time")
        .filter((2 * readings.cum_sum() > readings.sum()).over("finding"))
        .unique("finding", keep="first")
        .select("finding", "typical", "expected", "depth")
    )
