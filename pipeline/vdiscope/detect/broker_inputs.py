"""The readings that rules take from a broker: failing connections, and the state of machines and pools."""

from datetime import timedelta

import polars as pl

from vdiscope.periods import MINUTE

# A failure is judged among the attempts this near to it.
AROUND_A_FAILURE = 10 * MINUTE
# Failures are one machine's if it has more than this share of them.
_ONE_MACHINE = 2 / 3
_PERSON = pl.col("user_name").str.to_lowercase().hash()


def failures(connections: pl.DataFrame) -> pl.DataFrame:
    """Each failed connection, with the `people` who failed for its reason around then, as a share of all who tried.

    People are counted and not attempts, since one who cannot get in tries again and again.
    A failure before a machine was chosen has no pool, and is set against the broker's whole site.
    """
    ok, known = pl.col("ok"), pl.col("pool").is_not_null()
    attempts = pl.concat(
        [
            connections.filter(known).with_columns(judged=~ok),
            connections.with_columns(pool="broker", host=None, judged=~ok & ~known),
        ],
        how="vertical_relaxed",
    )
    attempts = attempts.filter(pl.col("judged").any().over("pool")).with_columns(who=_PERSON).sort("time")
    attempts = attempts.with_columns(tried=_around(attempts, "pool"))
    failed = attempts.filter("judged")
    failed = failed.with_columns(
        people=_around(failed, "pool", "reason"), here=_around(failed, "pool", "reason", "host")
    )
    # Where a machine has most of them, the few others around it are the usual scatter.
    one_machine = pl.col("host").is_not_null() & (pl.col("here") > _ONE_MACHINE * pl.col("people"))
    return failed.select(
        "time",
        "pool",
        pl.col("people").cast(pl.Float64),
        host=pl.when(one_machine).then("host"),
        instance="reason",
        person="user_name",
        failed_pct=100 * pl.col("people") / pl.col("tried"),
    )


def _around(rows: pl.DataFrame, *keys: str) -> pl.Series:
    """For each of `rows`, which are in order of time, the different people near it with the same `keys`."""
    span: timedelta = 2 * AROUND_A_FAILURE
    counts = (
        rows.rolling("time", period=span, offset=-AROUND_A_FAILURE, closed="both", group_by=list(keys))
        .agg(count=pl.col("who").n_unique())
        .unique(["time", *keys])
    )
    return rows.join(counts, on=["time", *keys], how="left", nulls_equal=True, maintain_order="left")["count"]


def machines_and_pools(machines: pl.DataFrame) -> pl.DataFrame:
    """`unregistered` for each machine, and in rows without one, the `machines_left` of each pool."""
    state, free = pl.col("state"), pl.col("takes_sessions")
    troubled = machines.filter((state == "unregistered").any().over("host")).select(
        "time",
        "host",
        "pool",
        "role",
        "powered",
        parent_host="hypervisor",
        users="sessions",
        unregistered=(state == "unregistered").cast(pl.Float64),
    )
    # A pool that is wholly in maintenance is meant to have none. One machine that is not known may be left.
    pools = (
        machines.filter(state.ne_missing("maintenance"))
        .drop_nulls("pool")
        .group_by("time", "pool")
        .agg(machines_left=pl.when(free.any() | (free.null_count() == 0)).then(free.sum().cast(pl.Float64)))
    )
    return pl.concat([troubled, pools], how="diagonal")
