"""Finds machines whose live data stopped. Imported files have an end, so they play no part."""

from datetime import datetime, timedelta

import polars as pl

from vdiscope.definitions.rules import Rule
from vdiscope.detect.rules import labelled
from vdiscope.periods import MINUTE

CONTACT_COLUMNS = ["time", "host", "role", "pool", "parent_host", "users", "live_agent", "live_vsphere"]
# A machine that has been silent for this long is taken as retired.
RETIRED_AFTER = timedelta(days=7)
# vSphere can go on listing a VM for a moment after its agent has stopped.
_SHUTDOWN = timedelta(minutes=3)


def allowed_gap(rule: Rule) -> timedelta:
    return rule.raise_level * MINUTE


def contacts(minutes: pl.DataFrame, rule: Rule) -> pl.DataFrame:
    """The minutes in which a feed `stops` for longer than the rule allows, or resumes after that.

    Each holds the rule's verdict and level, so that a later change to the rule leaves it as it was.
    """
    time, gap = pl.col("time"), allowed_gap(rule)
    minutes = minutes.sort("host", "time")
    edges = []
    for feed in ("agent", "vsphere"):
        seen = minutes.filter(f"live_{feed}").with_columns(feed=pl.lit(feed))
        for stops, step in ((True, time.shift(-1) - time), (False, time.diff())):
            alone = (step.over("host") > gap + MINUTE).fill_null(True)
            edges.append(seen.filter(alone).with_columns(stops=stops))
    found = pl.concat(edges)

    def seen_later(name: str) -> pl.Expr:
        """Whether the machine in column `name` has a row soon after, from any source."""
        later = minutes.select(pl.col("host").alias(name), later="time").sort("later")
        soon = found.with_row_index().select("index", name, soon=time + _SHUTDOWN).sort("soon")
        matched = soon.join_asof(
            later,
            left_on="soon",
            right_on="later",
            by=name,
            strategy="forward",
            tolerance=max(gap - _SHUTDOWN, MINUTE),
            check_sortedness=False,
        )
        return pl.lit(matched.sort("index")["later"].is_not_null())

    switched_off = seen_later("parent_host") & ~seen_later("host")
    # It is the mean of a minute, in which the last user may have left.
    empty, desktop = (pl.col("users") < 1).fill_null(False), pl.col("role").eq_missing("desktop")
    # Brokers switch off empty machines, and people switch off their own desktops.
    expected = (desktop & empty) | (switched_off & (desktop | empty))
    exempt = pl.col("role").is_in(rule.not_on).fill_null(False) | (not rule.enabled)
    return found.with_columns(harmless=expected | exempt, threshold=rule.raise_level)


def silences(edges: pl.DataFrame, rule: Rule, now: datetime) -> pl.DataFrame:
    """Finding parts. `now` is the end of the newest live data, so a backlog being sent raises nothing."""
    start = pl.col("time")
    end = pl.min_horizontal("resumed", start + RETIRED_AFTER, pl.lit(now))
    parts = (
        edges.lazy()
        .sort("host", "feed", "time", "stops")
        .with_columns(resumed=start.shift(-1).over("host", "feed"))
        # Two stops follow each other only where the level was raised, so that the first no longer is one.
        .filter(
            "stops", ~pl.col("harmless"), ~pl.col("stops").shift(-1, fill_value=False).over("host", "feed")
        )
        .with_columns(start + MINUTE, pl.col("threshold").fill_null(rule.raise_level))
        .with_columns(
            last_seen_at=end,
            instance="feed",
            cleared=(end < now) | pl.col("resumed").eq_missing(now),
            critical=(pl.col("users") >= 1).fill_null(False),
            peak=(end - start).dt.total_minutes(),
            users_affected="users",
        )
        .with_columns(
            found_at=start + pl.duration(minutes=pl.col("threshold").cast(pl.Int64)),
            critical_since=pl.when("critical").then(start),
            critical_until=pl.when("critical").then(end),
        )
        .filter(pl.col("peak") > pl.col("threshold"), pl.col("cleared") | rule.enabled)
    )
    return labelled(parts, rule).collect()
