"""Attempts to connect, and the logons that followed."""

from collections.abc import Callable

import polars as pl

from vdiscope.definitions.brokers import DIRECTOR
from vdiscope.model.brokers.sessions import SESSION
from vdiscope.model.brokers.tables import events_in
from vdiscope.model.expressions import account_of
from vdiscope.model.formulas import MAX_GAP
from vdiscope.model.machines import Estate
from vdiscope.periods import MINUTE, Period
from vdiscope.store.declaration import Work
from vdiscope.store.derived import during

# The agent and the broker end one logon at different moments, and by different clocks.
SAME_LOGON = 3 * MINUTE
LONGEST_LOGON = 20 * MINUTE
_CLIENT = ["client", "client_address", "client_version"]
_KIND = pl.col("kind")
_ACCOUNT = account_of(pl.col("user_name")).alias("account")


def connections(work: Work) -> pl.DataFrame:
    """A connection that was never made counts only by the failure that the broker logged for it."""
    events = (
        events_in(work, work.period, "attempt", "failure", "listed").with_columns(time="start").sort("time")
    )
    attempts = events.filter(
        (_KIND == "failure") | ((_KIND == "attempt") & pl.col("ok")), during(work.period)
    )
    clients = events.filter(pl.any_horizontal(pl.col(_CLIENT).is_not_null()))
    for keys in (SESSION, ["broker", "host", "user_name"]):
        attempts = attempts.join_asof(
            clients.drop_nulls(keys).select("time", *keys, found=pl.struct(_CLIENT)),
            on="time",
            by=keys,
            strategy="nearest",
            tolerance=MAX_GAP,
            check_sortedness=False,
        )
        known = (pl.coalesce(name, pl.col("found").struct.field(name)) for name in _CLIENT)
        attempts = attempts.with_columns(known).drop("found")
    return attempts.with_columns(ok=_KIND == "attempt", reason="name")


def logons(work: Work, estate: Estate, timed_by_agents: Callable[[Period], pl.DataFrame]) -> pl.DataFrame:
    """Rows for `timings`. A logon that an agent timed too is left to the agent, with its phases."""
    events = events_in(work, work.period, "logon", "logon_phase", "duration")
    totals = events.filter(_KIND == "duration").select(*SESSION, total="ms")
    rows = (
        events.with_columns(time="start").filter(_KIND != "duration", during(work.period)).drop_nulls("host")
    )
    if rows.is_empty():
        return pl.DataFrame()
    rows = rows.join(totals, on=SESSION, how="left").with_columns(
        ms=pl.when(_KIND == "logon").then(pl.coalesce("total", "ms")).otherwise("ms")
    )
    rows = rows.with_columns(host=estate.hosts(rows["host"]))
    agents = timed_by_agents(work.period.widened(LONGEST_LOGON + SAME_LOGON, SAME_LOGON))
    began = pl.col("time") - pl.duration(milliseconds=pl.col("ms").fill_null(0).cast(pl.Int64))
    began = began.clip(pl.col("time") - LONGEST_LOGON)
    twice = (
        rows.filter(_KIND == "logon")
        .with_columns(_ACCOUNT)
        .join(agents.filter(_KIND == "logon").select("host", _ACCOUNT, seen="time"), on=["host", "account"])
        .filter(pl.col("seen").is_between(began - SAME_LOGON, pl.col("time") + SAME_LOGON))
    )
    return (
        rows.join(twice, on=["broker", "key"], how="anti")
        .drop_nulls("ms")
        .select("time", "host", "kind", "name", "user_name", "ms", method=pl.lit(DIRECTOR))
    )
