"""Finds machines whose data stopped: an agent, the vSphere poller, a probe, or one machine of an imported file."""

from collections.abc import Mapping
from datetime import datetime, timedelta

import polars as pl

from vdiscope.definitions.rules import Rule
from vdiscope.detect.rules import labelled
from vdiscope.model.expressions import MINUTE_OF
from vdiscope.periods import DAY, MINUTE

_LABELS = ["time", "host", "role", "pool", "parent_host", "users"]
CONTACT_COLUMNS = [*_LABELS, "origin", "live_agent", "live_vsphere"]
# The kinds of timing that are taken at an interval. Launches and logons stop whenever people go home.
LIVE_PROBE = pl.col("kind").is_in(["broker", "http", "poll"]) & pl.col("origin").is_null()
# A machine that has been silent for this long is taken as retired.
RETIRED_AFTER = timedelta(days=7)
# A session host that was empty when it stopped may be off for the night, or for a long weekend.
_SWITCHED_OFF = 4 * DAY
# vSphere can go on listing a VM for a moment after its agent has stopped.
_SHUTDOWN = timedelta(minutes=3)
FILE = "file"
# The states in which a broker has taken a machine out of use.
OUT_OF_USE = pl.col("state").is_in(["off", "maintenance"])


def allowed_gap(rule: Rule) -> timedelta:
    return rule.raise_level * MINUTE


def margin(rule: Rule) -> timedelta:
    """How far on either side of a minute lie the rows that say whether a feed stops in it."""
    return 2 * allowed_gap(rule) + 5 * MINUTE


def feed_edges(minutes: pl.DataFrame, probes: pl.DataFrame, states: pl.DataFrame, rule: Rule) -> pl.DataFrame:
    """The minutes in which a feed `stops` for longer than the rule allows, or resumes after that.

    Each holds the rule's verdict and level, so that a later change to the rule leaves it as it was.
    """
    minutes, gap = minutes if minutes["time"].is_sorted() else minutes.sort("time"), allowed_gap(rule)
    found = [_of_live(minutes, states, rule), _of_files(minutes, gap), _of_probes(probes, gap)]
    exempt = pl.col("role").is_in(rule.not_on).fill_null(False) | (not rule.enabled)
    return pl.concat(found, how="diagonal_relaxed").with_columns(
        pl.col("harmless") | exempt, pl.col("threshold").fill_null(rule.raise_level)
    )


def _edges(seen: pl.DataFrame, gap: timedelta, *keys: str) -> pl.DataFrame:
    """`seen` is in order of time within `keys`. A stop is `steady` if the feed had been coming often enough."""
    time = pl.col("time")
    since, until = time.diff().over(keys), (time.shift(-1) - time).over(keys)
    seen = seen.with_columns(steady=(since <= gap).fill_null(False))
    return pl.concat(
        seen.filter((step > gap + MINUTE).fill_null(True)).with_columns(stops=stops)
        for stops, step in ((True, until), (False, since))
    )


def _has_row(
    found: pl.DataFrame, key: str, rows: pl.DataFrame, after: timedelta, within: timedelta
) -> pl.Expr:
    """Whether `rows`, of a key and a time, have one with each edge's `key` from `after` it on, `within` so long."""
    rows = rows.filter(pl.nth(0).is_in(found[key].unique().implode()))
    times = rows.select(pl.nth(0).alias(key), later="time").sort("later")
    asked = found.with_row_index().select("index", key, soon=pl.col("time") + after).sort("soon")
    matched = asked.join_asof(
        times,
        left_on="soon",
        right_on="later",
        by=key,
        strategy="forward",
        tolerance=within,
        check_sortedness=False,
    )
    return pl.lit(matched.sort("index")["later"].is_not_null())


def _of_live(minutes: pl.DataFrame, states: pl.DataFrame, rule: Rule) -> pl.DataFrame:
    gap, hosts = allowed_gap(rule), minutes.select("host", "time")
    found = pl.concat(
        _edges(minutes.filter(f"live_{feed}").select(*_LABELS, feed=pl.lit(feed)), gap, "host")
        for feed in ("agent", "vsphere")
    )
    runs, parent_runs = (
        _has_row(found, key, hosts, _SHUTDOWN, max(gap - _SHUTDOWN, MINUTE))
        for key in ("host", "parent_host")
    )
    off, in_maintenance = (
        _has_row(found, "host", states.filter(state=state), MINUTE, gap) for state in ("off", "maintenance")
    )
    switched_off, role = (parent_runs & ~runs) | off, pl.col("role").fill_null("session-host")
    # It is the mean of a minute, in which the last user may have left.
    empty, desktop = (pl.col("users") < 1).fill_null(False), role == "desktop"
    drained = empty & (role == "session-host") & ~runs
    return found.with_columns(
        # Brokers switch off empty machines, and people switch off their own desktops.
        harmless=(desktop & empty) | ((switched_off | in_maintenance) & (desktop | empty)),
        threshold=pl.when(drained).then(max(_SWITCHED_OFF, gap) / MINUTE),
    )


def _of_files(minutes: pl.DataFrame, gap: timedelta) -> pl.DataFrame:
    """A machine is silent if it had users and its file goes on. The file's own end is a stop without a machine."""
    imported = minutes.select("origin", "time").drop_nulls("origin").unique().sort("origin", "time")
    if imported.is_empty():
        return pl.DataFrame()
    found = _edges(minutes.select(*_LABELS, "origin"), gap, "host").drop_nulls("origin")
    in_use = (pl.col("users") >= 1).fill_null(False) & pl.col("role").ne_missing("desktop")
    silent = pl.col("steady") & in_use & _has_row(found, "origin", imported, gap + MINUTE, gap)
    ends = _edges(imported, gap, "origin").filter("stops", "steady").with_columns(harmless=True)
    found = found.filter(silent | ~pl.col("stops")).with_columns(harmless=False)
    return pl.concat([found, ends], how="diagonal").with_columns(feed=pl.lit(FILE))


def _of_probes(probes: pl.DataFrame, gap: timedelta) -> pl.DataFrame:
    """One that ran for less than the allowed gap was a check by hand, and is not missed."""
    feed = pl.concat_str(pl.lit("probe"), pl.coalesce("name", "kind"), separator=" ")
    seen = (
        probes.select(MINUTE_OF, "host", "role", "pool", feed=feed)
        .unique(["host", "feed", "time"])
        .sort("host", "feed", "time")
        .with_columns(key=pl.struct("host", "feed").hash())
    )
    found = _edges(seen, gap, "key")
    ran_long = _has_row(found, "key", seen.select("key", "time"), -2 * gap, gap)
    return found.with_columns(harmless=~(pl.col("steady") & ran_long)).drop("key")


def last_minutes(edges: pl.DataFrame) -> pl.DataFrame:
    """The minute before each silence with users, in the shape of a part, to find who they were."""
    return edges.filter("stops", ~pl.col("harmless"), pl.col("users") >= 1).select(
        "time",
        "host",
        "pool",
        rule=pl.lit("silence"),
        rule_table=pl.lit("contacts"),
        instance="feed",
        last_seen_at=pl.col("time") + MINUTE,
    )


def silences(
    edges: pl.DataFrame, rule: Rule, now: datetime | None, behind: Mapping[str, timedelta]
) -> pl.DataFrame:
    """Finding parts. `now` is the end of the newest live data, so a backlog being sent raises nothing.

    `behind` says how slow the clocks of some machines are.
    """
    start, from_file, stops = pl.col("time"), pl.col("feed") == FILE, pl.col("stops")
    lag = pl.col("host").replace_strict(behind, default=timedelta(0), return_dtype=pl.Duration("us"))
    resumes = pl.when(~stops).then(start).backward_fill()
    file_ends = pl.when(pl.col("host").is_null()).then(start + MINUTE).backward_fill()
    present = (
        pl.when(from_file).then(file_ends.over("origin")).otherwise(pl.lit(now, edges["time"].dtype) - lag)
    )
    end = pl.min_horizontal("resumed", start + RETIRED_AFTER, "present")
    parts = (
        edges.lazy()
        # Within a minute a feed resumes before it stops, and a file ends last.
        .sort("time", "stops", pl.col("host").is_null())
        .with_columns(
            present=present,
            resumed=pl.when(from_file).then(resumes.over("host")).otherwise(resumes.over("host", "feed")),
            # Two stops follow each other only where the level was raised, so that the first no longer is one.
            outdone=stops.shift(-1, fill_value=False).over("host", "feed"),
        )
        .filter(stops, ~pl.col("harmless"), ~pl.col("outdone"), pl.col("present").is_not_null() | from_file)
        .with_columns(start + MINUTE, pl.col("threshold").fill_null(rule.raise_level))
        .with_columns(
            last_seen_at=end,
            open_until=end,
            instance="feed",
            cleared=((end < pl.col("present")) | (pl.col("resumed") == end)).fill_null(False),
            critical=(pl.col("users") >= 1).fill_null(False),
            peak=(end - start).dt.total_minutes(),
            users_affected="users",
            found_at=start + pl.duration(minutes=pl.col("threshold").cast(pl.Int64)),
        )
        .with_columns(
            typical="peak",
            depth=pl.col("critical").cast(pl.Float64),
            critical_found_at=pl.when("critical").then("found_at"),
            critical_since=pl.when("critical").then(start),
            critical_until=pl.when("critical").then(end),
        )
        .filter(pl.col("peak") > pl.col("threshold"), pl.col("cleared") | rule.enabled)
    )
    return labelled(parts, rule).collect()
