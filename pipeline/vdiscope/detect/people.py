"""Who a finding affects, and how many different people that is over a whole incident."""

import polars as pl

from vdiscope.detect.rules import FINDING_KEY
from vdiscope.model.expressions import HOUR_OF, account_of

_PERSON = pl.col("person").str.to_lowercase()


def people_on_machines(parts: pl.DataFrame, sessions: pl.DataFrame, vms: pl.DataFrame) -> pl.DataFrame:
    """Each part's key, with each `person` who was active on its machine, or on a VM of it, while it lasted.

    A part lies within an hour. `sessions` are rows of `user_minutes`, and `vms` has each minute's `parent_host`.
    """
    active = (
        sessions.filter(pl.col("state").ne_missing("disconnected"))
        .join(vms, on=["time", "host"], how="left")
        .select("time", "host", "parent_host", person="user_name")
    )
    stays = (
        pl.concat(
            active.select("time", "person", session_host="host", host=place)
            for place in ("host", "parent_host")
        )
        .group_by("host", "session_host", "person", HOUR_OF.alias("hour"))
        .agg(first=pl.col("time").min(), last=pl.col("time").max())
    )
    named, account = pl.col("user_name").str.to_lowercase(), account_of(pl.col("person"))
    present = (
        parts.select(*FINDING_KEY, "rule_table", "last_seen_at", hour=HOUR_OF)
        .join(stays, on=["host", "hour"])
        .filter(pl.col("first") < pl.col("last_seen_at"), pl.col("last") >= pl.col("time"))
        # A finding about one session affects that person, whom a counter may name without the domain.
        .filter(named.is_null() | (named == _PERSON) | (named == account))
        .select(*FINDING_KEY, "rule_table", "person", "session_host")
    )
    unlisted = parts.drop_nulls("user_name").join(present, on=FINDING_KEY, how="anti", nulls_equal=True)
    return pl.concat(
        [present, unlisted.select(*FINDING_KEY, "rule_table", person="user_name", session_host="host")]
    )


def distinct(people: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """Each person once for each of `keys`, however the letter case of the account differs."""
    return people.group_by(*keys, _PERSON.alias("lower")).agg(pl.col("person").min()).drop("lower")


def users_affected(findings: pl.DataFrame, people: pl.DataFrame) -> pl.DataFrame:
    """For each incident: the different people named, and those whom a machine counts but no session list names.

    `findings` has each machine's most users, and `people` the `incident_id` and `host` of each person's finding.
    """
    named = distinct(people, "incident_id").group_by("incident_id").len("named")
    here = distinct(people, "incident_id", "host").group_by("incident_id", "host").len("named")
    places = (
        findings.drop_nulls("users_affected")
        .group_by("incident_id", "host", whole_pool=pl.when(pl.col("host").is_null()).then("pool"))
        .agg(pl.col("users_affected", "parent_host", "pool").max())
    )
    # A VM's users are already among those of its hypervisor or its pool.
    outermost = places.join(
        places.select("incident_id", parent_host="host"), on=["incident_id", "parent_host"], how="anti"
    ).filter(pl.col("host").is_null() | ~pl.col("whole_pool").is_not_null().any().over("incident_id", "pool"))
    unnamed = (
        outermost.join(here, on=["incident_id", "host"], how="left")
        .join(named, on="incident_id", how="left", suffix="_in_all")
        .with_columns(named=pl.when(pl.col("host").is_null()).then("named_in_all").otherwise("named"))
        .group_by("incident_id")
        .agg(unnamed=(pl.col("users_affected") - pl.col("named").fill_null(0)).clip(0).sum())
    )
    return named.join(unnamed, on="incident_id", how="full", coalesce=True).select(
        "incident_id", users_affected=pl.sum_horizontal("named", "unnamed")
    )
