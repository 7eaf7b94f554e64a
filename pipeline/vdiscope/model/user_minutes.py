"""Joins the per-session counters to people.

Windows reuses session ids and station names. So a sample is someone's only if the session lists just before
and just after it agree, or if the only list near it is close. A sample in doubt counts for nobody.
"""

from dataclasses import replace
from datetime import timedelta

import polars as pl

from vdiscope.definitions.names import ACCOUNT_DOMAIN
from vdiscope.model.expressions import MINUTE_OF, reduced
from vdiscope.model.lines import as_number, as_text
from vdiscope.model.readings import Reading
from vdiscope.model.sources import Matched
from vdiscope.periods import MICROSECOND
from vdiscope.store.derived import TIME

SESSION_FIELDS = ("session_id", "station", "user", "state", "logon_time")
LISTS_REACH = timedelta(seconds=75)
_ONE_LIST_REACH = timedelta(seconds=30)
_OWNER = ["host", "session_id", "user_name", "logon_time"]
# Perfmon turns the # of RDP-Tcp#3 into a space.
_STATION = pl.col("station").str.to_lowercase().str.replace_all("#", " ", literal=True)
_ID = "id " + pl.col("session_id").cast(pl.String)


def user_minutes(lines: pl.DataFrame, matched: Matched) -> pl.DataFrame:
    """`lines` is `vdi_session`, from `LISTS_REACH` before the samples to as long after them."""
    logon_micros = (as_number("logon_time") * 1e6).cast(pl.Int64, strict=False)
    listed = (
        lines.select(
            "time",
            "host",
            "station",
            session_id=as_number("session_id").cast(pl.Int64, strict=False),
            user_name=as_text("user"),
            state=pl.col("state").str.to_lowercase(),
            logon_time=pl.when(logon_micros.is_between(1, 2**53)).then(logon_micros).cast(TIME),
        )
        .drop_nulls(["user_name", "session_id"])
        .with_columns(owner=pl.struct(_OWNER).rank("dense"))
        .sort("owner", "state")
        .with_row_index("row")
    )
    last_rows = (
        listed.lazy()
        .select("row", "owner", "time")
        .explode("time")
        .group_by("row", MINUTE_OF)
        .agg(pl.col("owner").first(), last=pl.col("time").max())
        .sort("last", "row")
        .unique(["owner", "time"], keep="last")
        .collect()
    )
    minutes = listed.select("owner", *_OWNER, "state")[last_rows["row"]].with_columns(last_rows["time"])
    if minutes.is_empty() or not matched.readings:
        return minutes
    keyed = {key: _keyed(reading) for key, reading in matched.readings.items()}
    ownerships = _ownerships(listed, pl.concat(reading.series["session_key"] for reading in keyed.values()))
    for name in dict.fromkeys(name for name, _ in matched.readings):
        sources = [
            _owned(reading, ownerships).with_columns(position=position)
            for (metric, position), reading in keyed.items()
            if metric == name
        ]
        first = pl.concat(sources).sort("position", "feed").unique(["owner", "time"], keep="first")
        minutes = minutes.join(
            first.select("owner", "time", pl.col("value").alias(name)), on=["owner", "time"], how="left"
        )
    return minutes


def unlisted(minutes: pl.DataFrame, lines: pl.DataFrame) -> pl.DataFrame:
    """Those of a broker's `minutes` near which the machine's agent sent no list, so that nobody counts twice."""
    time = pl.col("time")
    near = pl.datetime_ranges((time - LISTS_REACH).dt.truncate("1m"), time + LISTS_REACH, "1m")
    lists = lines.select("host", "time").explode("time").drop_nulls().unique()
    return minutes.join(lists.select("host", time=near).explode("time"), on=["host", "time"], how="anti")


def _session_key(host: str, key: pl.Expr) -> pl.Expr:
    """A machine's session id or station, as one number."""
    return pl.when(key.is_not_null()).then(
        pl.concat_str(pl.col(host).cast(pl.String), key, separator="\n").hash()
    )


def _keyed(reading: Reading) -> Reading:
    series = reading.series.with_columns(
        session_key=_session_key("machine", pl.coalesce(_ID, _STATION)),
        account=pl.when(pl.col("account").is_not_null()).then(pl.col("account").str.to_lowercase().hash()),
    )
    return replace(reading, series=series.drop_nulls("session_key"))


def _stretches(listed: pl.DataFrame, session_keys: pl.Series) -> pl.DataFrame:
    """Each run of listings that give a session key one owner, with no gap beyond their reach, by key and time."""
    time, owner, session_key = pl.col("time"), pl.col("owner"), pl.col("session_key")
    listings = (
        pl.concat(
            listed.select("time", "owner", session_key=_session_key("host", key)) for key in (_ID, _STATION)
        )
        .filter(session_key.is_in(session_keys.unique().implode()))
        # Nearly in order, the many rows below are quick to sort.
        .with_columns(time.list.sort())
        .sort(session_key, time.list.first())
        .explode("time")
        .sort(session_key, time)
    )
    same_key = session_key.eq_missing(session_key.shift())
    same_owner, same_instant = owner.eq_missing(owner.shift()), same_key & (time == time.shift())
    starts = ~(same_key & same_owner & (time.diff() <= LISTS_REACH))
    return (
        listings.filter(~(same_instant & same_owner))
        # Two owners at one instant leave it in doubt.
        .with_columns(pl.when(~(same_instant | same_instant.shift(-1, fill_value=False))).then(owner))
        .with_columns(starts=starts)
        .select(
            pl.col("session_key", "owner").filter("starts"),
            first=time.filter("starts"),
            last=time.filter(pl.col("starts").shift(-1, fill_value=True)),
        )
    )


def _ownerships(listed: pl.DataFrame, session_keys: pl.Series) -> pl.DataFrame:
    """From when `until` when each session key's samples are an owner's for certain. No two of a key overlap."""
    first, last, session_key = pl.col("first"), pl.col("last"), pl.col("session_key")

    def neighbour(name: str, step: int) -> pl.Expr:
        return pl.when(session_key.shift(step) == session_key).then(pl.col(name).shift(step))

    stretches = _stretches(listed, session_keys).with_columns(
        before=neighbour("last", 1),
        after=neighbour("first", -1),
        returns=neighbour("owner", -1) == pl.col("owner"),
    )
    before, after, beyond = pl.col("before"), pl.col("after"), LISTS_REACH + MICROSECOND
    # A stretch alone speaks for the samples that are close to it, and out of the reach of the next.
    alone = stretches.select(
        "session_key",
        "owner",
        time=pl.min_horizontal(first, pl.max_horizontal(first - _ONE_LIST_REACH, before + beyond)),
        until=pl.max_horizontal(last, pl.min_horizontal(last + _ONE_LIST_REACH, after - beyond)),
    )
    # Two with one owner speak for those that both reach.
    between = stretches.filter("returns").select(
        "session_key", "owner", time=after - LISTS_REACH, until=last + LISTS_REACH
    )
    account = pl.col("user_name").str.to_lowercase().str.replace_all(ACCOUNT_DOMAIN, "")
    owners = listed.select("owner", "logon_time", listed_account=account.hash()).unique()
    return (
        pl.concat([alone, between])
        .join(owners, on="owner")
        .with_columns(pl.max_horizontal("time", "logon_time"))
        .filter(pl.col("time") <= pl.col("until"))
        .drop("logon_time")
        .sort("time")
    )


def _owned(reading: Reading, ownerships: pl.DataFrame) -> pl.DataFrame:
    return (
        reading.samples("session_key", "account")
        .sort("time")
        .join_asof(ownerships.lazy(), on="time", by="session_key", check_sortedness=False)
        .filter(pl.col("time") <= pl.col("until"))
        # An ICA instance names its user too.
        .filter((pl.col("account") == pl.col("listed_account")).fill_null(True))
        .group_by("owner", MINUTE_OF, "feed")
        .agg(reduced(pl.col("value"), reading.metric.over_time))
        .collect()
    )
