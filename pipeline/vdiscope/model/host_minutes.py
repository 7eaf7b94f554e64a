"""One row for each machine and minute, with every metric of the catalog."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import get_args

import polars as pl

from vdiscope.definitions.inventory import NUMBERS, Inventory, Role
from vdiscope.definitions.site import Site
from vdiscope.model import formulas
from vdiscope.model.machines import Matched, SourceKey, minutes_of, placements
from vdiscope.model.readings import Reading
from vdiscope.model.series import STREAMS
from vdiscope.store.derived import TIME

_CELL = ["host", "time"]
# It ascends as cells do. Finding a number among sorted ones is several times faster than a join.
_CELL_NUMBER = pl.col("host").to_physical().cast(pl.Int64) * 2**32 + pl.col("time").dt.epoch("s") // 60


@dataclass(frozen=True)
class Minutes:
    """`hosts` also has each internal metric, and as `METRIC source` the position of the source taken."""

    hosts: pl.DataFrame
    instances: pl.DataFrame


def host_minutes(
    matched: Matched, earlier: pl.DataFrame, site: Site, users_by_origin: Mapping[str, float]
) -> Minutes:
    """`earlier` holds the stored rows of the `formulas.LOOK_BACK` before these samples."""
    if not matched.readings:
        return Minutes(pl.DataFrame(), pl.DataFrame())
    placed = placements(matched)
    renamed = placed.filter(pl.col("host") != pl.col("machine")).drop("parent").lazy()

    def with_host(reading: Reading, frame: pl.LazyFrame) -> pl.LazyFrame:
        if reading.series["parent"].is_null().all():
            return frame.rename({"machine": "host"})
        frame = frame.join(renamed, on=["machine", "time"], how="left")
        return frame.with_columns(host=pl.coalesce("host", "machine")).drop("machine")

    values = {key: with_host(each, each.by_machine()).collect() for key, each in matched.readings.items()}
    cells = pl.concat(frame.lazy().select(_CELL) for frame in values.values())
    grid = cells.unique().sort(_CELL).collect()
    grid = _with_readings(grid, values, matched)
    grid = grid.join(placed.select(*_CELL, parent_host="parent").unique(_CELL), on=_CELL, how="left")
    grid = grid.join(_stated_users(matched, users_by_origin), on=_CELL, how="left")
    grid = _with_inventory(grid.with_columns(pl.col("host", "parent_host").cast(pl.String)), site.inventory)
    hosts = _with_per_user(formulas.evaluate(_with_minutes(grid, earlier), earlier, site.catalog), site)

    instances = [
        with_host(reading, reading.by_instance())
        .select(
            pl.col("host").cast(pl.String), "time", "value", "weight", instance=pl.col("part").cast(pl.String)
        )
        .join(hosts.lazy().filter(pl.col(formulas.source_column(name)) == position), on=_CELL, how="semi")
        .with_columns(metric=pl.lit(name))
        .collect()
        for (name, position), reading in matched.readings.items()
        if reading.metric.per_instance and (hosts[formulas.source_column(name)] == position).any()
    ]
    return Minutes(hosts, pl.concat(instances) if instances else pl.DataFrame())


def _with_readings(
    grid: pl.DataFrame, values: Mapping[SourceKey, pl.DataFrame], matched: Matched
) -> pl.DataFrame:
    """Adds a column for each source, and what their presence says of a machine's role and feeds."""
    roles: dict[str, list[pl.Expr]] = {role: [] for role in get_args(Role)}
    live = {"live_agent": pl.repeat(False, grid.height, eager=True)}
    live["live_vsphere"] = live["live_agent"]
    columns, places = [], grid.select(_CELL_NUMBER).to_series()
    for key, frame in values.items():
        reading, name = matched.readings[key], formulas.reading_column(*key)
        in_order = frame.select("value", "feed", cell=_CELL_NUMBER).sort("cell")
        rows = pl.repeat(None, grid.height, dtype=pl.UInt32, eager=True)
        rows.scatter(places.search_sorted(in_order["cell"]), pl.int_range(frame.height, eager=True))
        aligned = in_order.select(pl.col("value", "feed").gather(rows))
        columns.append(aligned["value"].alias(name))
        if reading.source.role:
            roles[reading.source.role].append(pl.col(name).is_not_null())
        # A VM seen from outside says nothing about its own agent, and vanishes when it is switched off.
        if reading.series["parent"].is_null().all():
            feed = (
                "live_vsphere" if (reading.source.measurement or "").startswith("vsphere_") else "live_agent"
            )
            live[feed] = live[feed] | aligned["feed"].is_in(STREAMS).fill_null(False)
    seen = [pl.when(pl.any_horizontal(tests)).then(pl.lit(role)) for role, tests in roles.items() if tests]
    return grid.with_columns(*columns, **live).with_columns(role=pl.coalesce(*seen, pl.lit(None, pl.String)))


def _stated_users(matched: Matched, users_by_origin: Mapping[str, float]) -> pl.DataFrame:
    """`import --users` counts for the host that wrote the file, not for the VMs in it."""
    stated = pl.col("origin").is_in(list(users_by_origin)) & pl.col("parent").is_null()
    users = pl.col("origin").replace_strict(users_by_origin, default=None, return_dtype=pl.Float64)
    return (
        minutes_of(matched, stated, "origin")
        .group_by(pl.col("machine").alias("host"), pl.col("time").cast(TIME))
        .agg(stated_users=users.max())
    )


def _with_inventory(grid: pl.DataFrame, inventory: Inventory) -> pl.DataFrame:
    schema = dict.fromkeys(["host", "role", "pool", "baseline"], pl.String) | dict.fromkeys(
        NUMBERS, pl.Float64
    )
    machines = pl.DataFrame(
        [vars(inventory.machine(host)) for host in grid["host"].unique().to_list()], schema=schema
    )
    machines = machines.rename({name: f"inventory_{name}" for name in ("role", *NUMBERS)})
    return grid.join(machines, on="host", how="left").with_columns(role=pl.coalesce("inventory_role", "role"))


def _with_minutes(grid: pl.DataFrame, earlier: pl.DataFrame) -> pl.DataFrame:
    """The shorter of a machine's last two steps, so that a row after a gap does not stand for the gap."""
    cells = pl.concat([earlier.select(_CELL), grid.select(_CELL)]).with_row_index().sort(_CELL)

    def step(back: int) -> pl.Expr:
        length = pl.col("time").diff().shift(back)
        within = (pl.col("host") == pl.col("host").shift(back + 1)) & (length <= formulas.MAX_GAP)
        return pl.when(within).then(length.dt.total_minutes())

    minutes = pl.when(step(0).is_not_null()).then(pl.min_horizontal(step(0), step(1))).otherwise(1)
    return grid.with_columns(
        cells.select("index", minutes=minutes).sort("index")["minutes"][earlier.height :]
    )


def enough_users(users: pl.Expr, site: Site) -> pl.Expr:
    """A few users would each seem to cost the whole operating system. A desktop is meant for one."""
    return (users >= site.config.analysis.min_users) | (pl.col("role").eq_missing("desktop") & (users > 0))


def _with_per_user(hosts: pl.DataFrame, site: Site) -> pl.DataFrame:
    users = pl.col("users")
    stated = users.eq_missing(pl.coalesce("stated_users", "inventory_users")) & (users > 0)
    divisor = pl.when(enough_users(users, site) | stated).then(users)
    return hosts.with_columns(
        (pl.col(metric.name) / divisor).alias(metric.per_user)
        for metric in site.catalog.public
        if metric.per_user
    )
