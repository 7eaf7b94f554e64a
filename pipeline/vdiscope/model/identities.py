"""Which machine each name of a day stands for, and what that day's sightings say of it."""

import polars as pl

from vdiscope.definitions.names import is_nameless, short_name
from vdiscope.model.expressions import DAY_OF, each_name
from vdiscope.model.roles import EVIDENCE
from vdiscope.model.series import NO_ID
from vdiscope.model.sightings import DOMAIN, STATED_USERS

_NAME = ["day", "host", "vm_id"]
_MASK = pl.col("minutes")
_FIRST = (pl.col("time") + pl.duration(minutes=_MASK.bitwise_trailing_zeros())).min()
_LAST = (pl.col("time") + pl.duration(minutes=63 - _MASK.bitwise_leading_zeros())).max()
_MINUTES = _MASK.bitwise_count_ones().sum()
_HAS_ID = ~pl.col("vm_id").str.starts_with(NO_ID)
# In a vMotion two hypervisors may list one VM for this long.
_MINUTES_OF_A_MOVE = 2


def identities(sightings: pl.DataFrame) -> pl.DataFrame:
    sightings = sightings.with_columns(day=DAY_OF)
    seen = sightings.filter(pl.col("trait").is_null())
    hours = seen.group_by(*_NAME, "time").agg(_MASK.bitwise_or())
    names = hours.group_by(_NAME).agg(first_seen=_FIRST, seen=_MINUTES)
    for label in ("parent", "cluster", "broker_pool"):
        names = _with(names, _usual(seen, label))
    vms = names.filter(pl.col("vm_id").is_not_null())
    own = names.filter(pl.col("vm_id").is_null())
    named = [_own_names(own, seen), *([_vm_names(vms, seen, hours)] if vms.height else [])]
    traits = _traits(sightings.drop_nulls("trait"), names)
    return _with(pl.concat(named, how="diagonal"), traits).rename({"day": "time"})


def _with(names: pl.DataFrame, more: pl.DataFrame) -> pl.DataFrame:
    return names.join(more, on=_NAME, how="left", nulls_equal=True)


def _usual(seen: pl.DataFrame, label: str) -> pl.DataFrame:
    """The label that each name had for most of the day."""
    counts = seen.drop_nulls(label).group_by(*_NAME, label).agg(count=_MINUTES)
    return counts.sort("count", label).unique(_NAME, keep="last").drop("count")


def _own_names(own: pl.DataFrame, seen: pl.DataFrame) -> pl.DataFrame:
    """An agent whose Windows counters are all of one machine of another name has Telegraf's `hostname` set."""
    read = seen.drop_nulls("agent").select("day", "agent", windows="host").unique()
    read = read.with_columns(
        agent=each_name(read["agent"], short_name), short=each_name(read["windows"], short_name)
    )
    renamed = (
        read.group_by("day", "agent")
        .agg(pl.col("windows").max(), pl.col("short").first(), count=pl.col("short").n_unique())
        .filter(pl.col("count") == 1, pl.col("short") != pl.col("agent"))
    )
    own = own.with_columns(agent=each_name(own["host"], short_name))
    return own.join(renamed, on=["day", "agent"], how="left").select(
        pl.col(own.drop("agent").columns),
        full_name=pl.coalesce("windows", "host"),
        name_source=pl.when(pl.col("windows").is_null()).then(pl.lit("its own")).otherwise(pl.lit("Windows")),
    )


def _vm_names(vms: pl.DataFrame, seen: pl.DataFrame, hours: pl.DataFrame) -> pl.DataFrame:
    """A VM is called as it calls itself, if that is known and is its name alone, and else as it is displayed."""
    guests = [name for name in seen["guest"].unique() if name and not is_nameless(name)]
    vms = _with(vms, _usual(seen.filter(pl.col("guest").is_in(guests)), "guest"))
    # A clone has its source's name inside until it is customised.
    vms = _with(vms, _later_claims(vms.rename({"guest": "claim"}), hours))
    vms = vms.with_columns(guest=pl.when(pl.col("later").is_null()).then("guest")).drop("later")
    # esxtop gives no id, so its VM is the one of that name that vSphere has on the same hypervisor.
    placed = seen.filter(_HAS_ID).select(*_NAME, "parent").unique()
    placed = _with(placed, vms.select(*_NAME, "guest")).drop_nulls("guest")
    listed = placed.with_columns(vm_id=NO_ID + pl.lit(each_name(placed["parent"], short_name)))
    listed = listed.group_by(_NAME).agg(
        inside=pl.when(pl.col("guest").n_unique() == 1).then(pl.col("guest").first())
    )
    vms = _with(vms, listed).with_columns(guest=pl.coalesce("guest", "inside"))
    unnamed = vms.filter(pl.col("guest").is_null()).with_columns(claim="host")
    displayed = pl.when("later").then(pl.format("{} ({})", "host", "vm_id")).otherwise("host")
    return _with(vms, _later_claims(unnamed, hours)).select(
        pl.exclude("guest", "inside", "later"),
        full_name=pl.coalesce("guest", displayed),
        name_source=pl.when(pl.col("guest").is_null())
        .then(pl.lit("the VM's display name"))
        .otherwise(pl.lit("VMware Tools")),
    )


def _later_claims(vms: pl.DataFrame, hours: pl.DataFrame) -> pl.DataFrame:
    """The VMs that ran at the same time as another with their `claim` to a name, and are not the older of the two.

    One after the other they are one machine, as an instant clone is after each logoff.
    """
    rivals = vms.drop_nulls("claim").select(*_NAME, "claim", "seen", has_id=_HAS_ID)
    rivals = (
        rivals.filter(pl.len().over("day", "claim", "has_id") > 1).with_row_index("vm").join(hours, on=_NAME)
    )
    # vCenter numbers its VMs in the order in which they were made.
    age, other_age = (pl.col(name).str.zfill(24) for name in ("vm_id", "vm_id_right"))
    together = pl.col("together")
    return (
        rivals.join(rivals, on=["time", "claim", "has_id"])
        .filter(pl.col("vm") != pl.col("vm_right"), age >= other_age)
        .group_by(*_NAME, "vm_right")
        .agg(
            together=(_MASK & pl.col("minutes_right")).bitwise_count_ones().sum(),
            shorter=pl.min_horizontal("seen", "seen_right").first(),
            may_move=(~pl.col("has_id") & (pl.col("host") == pl.col("host_right"))).first(),
        )
        .filter(2 * together > pl.col("shorter"), ~pl.col("may_move") | (together > _MINUTES_OF_A_MOVE))
        .select(*_NAME, later=True)
        .unique()
    )


def _traits(traits: pl.DataFrame, names: pl.DataFrame) -> pl.DataFrame:
    trait, count = pl.col("trait"), pl.col("count")
    # A name's events come from two domains in one hour only if two machines send under it.
    domains = traits.filter(trait.str.starts_with(DOMAIN)).group_by(*_NAME, "time").len()
    days = _with(traits.group_by(*_NAME, "trait").agg(count=_MINUTES, span=_LAST - _FIRST), names)
    rank = pl.coalesce(
        pl.when(
            trait == each.trait,
            (count >= each.minutes) | (2 * count >= pl.col("seen")),
            pl.col("span") >= each.span,
        ).then(position)
        for position, each in enumerate(EVIDENCE)
    )
    found = (
        days.with_columns(rank=rank)
        .group_by(_NAME)
        .agg(
            evidence=pl.col("rank")
            .min()
            .replace_strict(
                dict(enumerate(each.words for each in EVIDENCE)), default=None, return_dtype=pl.String
            ),
            has_sessions=(trait == "session-host counters").any(),
            has_own_users=trait.is_in([STATED_USERS, "3 sessions"]).any(),
        )
    )
    return _with(found, domains.group_by(_NAME).agg(machines_with_name=pl.col("len").max()))
