"""Joins the per-session counters to people.

Windows reuses session ids and station names. So a sample is someone's only if the session lists just before
and just after it agree, or if the only list near it is close. A sample in doubt counts for nobody.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl

from vdiscope.model.expressions import account_of
from vdiscope.model.lines import as_number, as_text
from vdiscope.model.readings import MINUTE_MICROS, Reading
from vdiscope.model.runs import Integers, Numbers, Runs, flat, order_by, places_of, rows_of
from vdiscope.model.sources import Matched
from vdiscope.periods import MICROSECOND
from vdiscope.store.derived import TIME

SESSION_FIELDS = ("session_id", "station", "user", "state", "logon_time")
LISTS_REACH = timedelta(seconds=75)
_REACH_MICROS = LISTS_REACH // MICROSECOND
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
    )
    row, time = rows_of(listed["time"]), flat(listed["time"])
    owner = listed["owner"].cast(pl.Int64).to_numpy()[row]
    order = order_by(owner, time)
    cells = _cells(owner[order], time[order])
    lasts = Runs(cells).lasts
    cells, lasts = cells[lasts], order[lasts]
    minutes = listed.select(*_OWNER, "state")[row[lasts]].with_columns(
        time=pl.Series(time[lasts] // MINUTE_MICROS * MINUTE_MICROS).cast(TIME)
    )
    if minutes.is_empty() or not matched.readings:
        return minutes
    keyed = {key: _keyed(reading) for key, reading in matched.readings.items()}
    ownerships = _ownerships(listed, pl.concat(reading.series["session_key"] for reading in keyed.values()))
    figures = {name: np.full(len(cells), np.nan) for name, _ in keyed}
    # The first source and its lowest feed come last, and so they stay.
    for (name, _), reading in sorted(keyed.items(), key=lambda item: -item[0][1]):
        for owned, values in _owned(reading, ownerships):
            places = np.searchsorted(cells, owned).clip(max=len(cells) - 1)
            is_listed = cells[places] == owned
            figures[name][places[is_listed]] = values[is_listed]
    return minutes.hstack([pl.Series(name, values, nan_to_null=True) for name, values in figures.items()])


def _cells(owner: Integers, time: Integers) -> Integers:
    """An owner and minute as one number that ascends as they do."""
    return (owner << 32) + time // MINUTE_MICROS


def unlisted(minutes: pl.DataFrame, lines: pl.DataFrame) -> pl.DataFrame:
    """Those of a broker's `minutes` near which the machine's agent sent no list, so that nobody counts twice."""
    if lines.is_empty():
        return minutes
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
    keys = pl.concat(listed.select(_session_key("host", key).alias("key")) for key in (_ID, _STATION))["key"]
    wanted = keys.is_in(session_keys.unique().implode()).arg_true()
    keys, row, time = keys.gather(wanted), rows_of(listed["time"]), flat(listed["time"])
    order = order_by(row, time)
    row, time = row[order], time[order]
    pieces = Runs(row, np.cumsum(np.diff(time, prepend=time[:1]) > _REACH_MICROS))
    listings = pl.DataFrame({"session_key": keys, "row": wanted.cast(pl.Int64) % listed.height})
    listings = listings.with_columns(owner=listed["owner"].gather(listings["row"]))
    # Most keys are in one row alone, whose times need only be cut at their gaps.
    is_shared = keys.is_duplicated()
    own = pl.DataFrame({"row": row[pieces.starts], "first": time[pieces.starts], "last": time[pieces.lasts]})
    shared = listings.filter(is_shared)
    shared = shared.select("session_key", "owner", time=listed["time"].gather(shared["row"]))
    alone = listings.filter(~is_shared).join(own, on="row").drop("row").cast({"first": TIME, "last": TIME})
    return pl.concat([alone, _shared_stretches(shared)]).sort("session_key", "first", maintain_order=True)


def _shared_stretches(listings: pl.DataFrame) -> pl.DataFrame:
    time, owner, session_key = pl.col("time"), pl.col("owner"), pl.col("session_key")
    same_key = session_key.eq_missing(session_key.shift())
    same_owner, same_instant = owner.eq_missing(owner.shift()), same_key & (time == time.shift())
    starts = ~(same_key & same_owner & (time.diff() <= LISTS_REACH))
    rank = listings["session_key"].rank("dense").cast(pl.Int64).to_numpy()
    return (
        listings.explode("time")[order_by(rank[rows_of(listings["time"])], flat(listings["time"]))]
        .filter(~(same_instant & same_owner))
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
    account = account_of(pl.col("user_name"))
    owners = listed.select("owner", "logon_time", listed_account=account.hash()).unique()
    return (
        pl.concat([alone, between])
        .join(owners, on="owner")
        .with_columns(pl.max_horizontal("time", "logon_time"))
        .filter(pl.col("time") <= pl.col("until"))
        .drop("logon_time")
    )


def _owned(reading: Reading, ownerships: pl.DataFrame) -> Iterator[tuple[Integers, Numbers]]:
    """The cells and their values, for each feed from the highest."""
    samples = reading.samples("session_key", "account")
    spans = (
        samples.labels.with_row_index("row")
        .join(ownerships, on="session_key")
        # An ICA instance names its user too.
        .filter((pl.col("account") == pl.col("listed_account")).fill_null(True))
        .sort("owner", "row", "time")
    )
    for feed in spans["feed"].unique().sort(descending=True):
        chosen = spans.filter(pl.col("feed") == feed).select("row", "owner", "time", "until").cast(pl.Int64)
        row, owner, time, until = (column.to_numpy() for column in chosen)
        starts, ends = (places_of(samples.row, samples.time, row, each) for each in (time, until + 1))
        sizes = ends - starts
        taken = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
        cells = _cells(np.repeat(owner, sizes), samples.time[taken])
        if (cells[1:] < cells[:-1]).any():
            order = np.argsort(cells, kind="stable")
            cells, taken = cells[order], taken[order]
        minutes = Runs(cells)
        yield cells[minutes.starts], minutes.reduced(samples.value[taken], reading.metric.over_time)
