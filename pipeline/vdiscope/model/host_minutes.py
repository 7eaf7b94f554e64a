"""One row for each machine and minute, with every metric of the catalog."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import polars as pl

from vdiscope.definitions.inventory import NUMBERS, Inventory
from vdiscope.definitions.site import Site
from vdiscope.model import formulas
from vdiscope.model.expressions import reduced
from vdiscope.model.machines import Estate
from vdiscope.model.rollup import weighted
from vdiscope.model.runs import Runs
from vdiscope.model.series import BROKER_FEED, STREAMS
from vdiscope.model.sources import Matched, SourceKey, minutes_of
from vdiscope.model.weights import with_weights
from vdiscope.periods import MICROSECOND
from vdiscope.store.derived import TIME
from vdiscope.store.samples import LIVE

# One collection of all instances takes less than this.
_SEVERAL_SAMPLES = timedelta(seconds=5)
_CELL = ["host", "time"]


@dataclass(frozen=True)
class Minutes:
    """`hosts` also has each internal metric, and as `METRIC source` the position of the source taken."""

    hosts: pl.DataFrame
    instances: pl.DataFrame


def host_minutes(
    matched: Matched,
    estate: Estate,
    earlier: pl.DataFrame,
    site: Site,
    users_by_origin: Mapping[str, float],
    placements: pl.DataFrame | None = None,
) -> Minutes:
    """`earlier` holds the stored rows of the `formulas.LOOK_BACK` before these samples.

    `placements` say on which hypervisors a broker has its machines.
    """
    parts = _parts_by_instance(matched)
    values = _values(matched, parts)
    if not any(frame.height for frame in values.values()):
        return Minutes(pl.DataFrame(), pl.DataFrame())
    grid = _with_readings(_cells(values), values, matched)
    grid = _with_origin(_with_parent(grid, matched), matched, users_by_origin)
    grid = estate.with_facts(grid.with_columns(pl.col("host", "parent_host").cast(pl.String)))
    if placements is not None and placements.height:
        grid = _placed_by_broker(grid, placements)
    grid = _with_inventory(grid, site.inventory)
    # The samples of two machines cannot be told apart, and their mean would be of neither.
    shared = pl.col("machines_with_name") > 1
    if grid.select(shared.any()).item():
        read = [formulas.reading_column(*key) for key in values]
        grid = grid.with_columns(pl.when(~shared.fill_null(False)).then(pl.col(read)).name.keep())
    hosts = _with_per_user(
        formulas.evaluate(grid.rename({"machines_with_name": "senders"}), earlier, site.catalog), site
    )
    sampled = {
        name: pl.any_horizontal(
            pl.col(name).is_not_null(),
            *(pl.col(formulas.time_column(*key)).is_not_null() for key in values if key[0] == name),
        )
        for name in weighted(site.catalog)
        if name in site.catalog.metrics
    }
    hosts = with_weights(hosts, earlier, sampled, site.catalog)
    return Minutes(hosts, _instances(hosts, matched, parts, site))


def _parts_by_instance(matched: Matched) -> dict[str, pl.DataFrame]:
    """For a metric with `each_instance`, every instance from the first source that has it."""
    found: dict[str, list[pl.LazyFrame]] = defaultdict(list)
    feed = pl.col("feed")
    for (name, position), reading in matched.readings.items():
        if reading.metric.each_instance:
            found[name].append(reading.by_instance().with_columns(position=position))
    return {
        name: pl.concat(frames)
        .sort(pl.col("value").is_null(), "position")
        .unique(["cell", "part"], keep="first")
        # A broker's figure is of all sessions, so it is not one more among an agent's.
        .filter((feed < BROKER_FEED) | (feed.min().over("cell") == BROKER_FEED))
        .collect()
        for name, frames in found.items()
    }


def _values(matched: Matched, parts: Mapping[str, pl.DataFrame]) -> dict[SourceKey, pl.DataFrame]:
    values = {}
    for (name, position), reading in matched.readings.items():
        if name not in parts:
            values[name, position] = reading.by_machine().collect()
            continue
        # The figure of all sources together stands under the first that has a part in it.
        first = pl.col("position").sort_by(pl.col("value").is_null(), "position").first()
        values[name, position] = (
            parts[name]
            .group_by("cell", "machine", "time")
            .agg(
                reduced(pl.col("value"), reading.source.across),
                first,
                pl.min("feed", "first"),
                pl.max("last"),
            )
            .filter(pl.col("position") == position)
        )
    return {key: frame.rename({"machine": "host"}) for key, frame in values.items()}


def _cells(values: Mapping[SourceKey, pl.DataFrame]) -> pl.DataFrame:
    cells = pl.concat(frame.select("cell", *_CELL, "feed", "first", "last") for frame in values.values())
    cell, first, last = (cells[name].to_physical().to_numpy() for name in ("cell", "first", "last"))
    order = np.argsort(cell, kind="stable")
    runs, first, last = Runs(cell[order]), first[order], last[order]
    return cells.select("cell", *_CELL)[order[runs.starts]].with_columns(
        first_at=pl.Series(np.minimum.reduceat(first, runs.starts)).cast(TIME),
        last_at=pl.Series(np.maximum.reduceat(last, runs.starts)).cast(TIME),
        fast=pl.Series(runs.any(last - first >= _SEVERAL_SAMPLES // MICROSECOND)),
        broker_only=pl.Series(~runs.any(cells["feed"].to_numpy()[order] < BROKER_FEED)),
    )


def _with_readings(
    grid: pl.DataFrame, values: Mapping[SourceKey, pl.DataFrame], matched: Matched
) -> pl.DataFrame:
    """Adds each source's value and the time of its last sample, and which live feeds the machine had."""
    columns, places = [], grid["cell"]
    live: dict[str, list[pl.Expr]] = {"live_agent": [], "live_vsphere": []}
    for key, frame in values.items():
        reading, aligned = matched.readings[key], frame.select("cell", "value", "feed", "last").sort("cell")
        if aligned.height < grid.height:
            rows = pl.Series(dtype=pl.UInt32).clear(grid.height)
            aligned = aligned[
                rows.scatter(places.search_sorted(aligned["cell"]), pl.int_range(frame.height, eager=True))
            ]
        columns += [
            aligned["value"].alias(formulas.reading_column(*key)),
            aligned["last"].alias(formulas.time_column(*key)),
        ]
        # A VM seen from outside says nothing about its own agent, and vanishes when it is switched off.
        if reading.series["parent"].null_count() == reading.series.height:
            from_vsphere = (reading.source.measurement or "").startswith("vsphere_")
            live["live_vsphere" if from_vsphere else "live_agent"].append(
                pl.lit(aligned["feed"]) <= max(STREAMS)
            )
    feeds = {name: pl.any_horizontal(False, *tests).fill_null(False) for name, tests in live.items()}
    return grid.hstack(columns).with_columns(**feeds)


def _with_parent(grid: pl.DataFrame, matched: Matched) -> pl.DataFrame:
    """A VM that moved within a minute counts where it was last seen."""
    if all(reading.series["parent"].is_null().all() for reading in matched.readings.values()):
        return grid.with_columns(parent_host=pl.lit(None, matched.names))
    placed = minutes_of(matched, pl.col("parent").is_not_null(), "parent").sort("last", "parent")
    return grid.join(
        placed.unique(_CELL, keep="last").select(*_CELL, parent_host="parent"), on=_CELL, how="left"
    )


def _placed_by_broker(grid: pl.DataFrame, placements: pl.DataFrame) -> pl.DataFrame:
    minutes = grid.select(_CELL).with_row_index().sort("time")
    placed = minutes.join_asof(
        placements, on="time", by="host", tolerance=formulas.MAX_GAP, check_sortedness=False
    )
    return grid.with_columns(pl.col("parent_host").fill_null(placed.sort("index")["parent_host"]))


def _with_origin(grid: pl.DataFrame, matched: Matched, users_by_origin: Mapping[str, float]) -> pl.DataFrame:
    """The import that a row came from. Its `--users` count for the host that wrote the file, not for the VMs in it."""
    origin = pl.col("origin")
    is_imported = (origin != LIVE) & pl.col("parent").is_null()
    users = origin.replace_strict(users_by_origin, default=None, return_dtype=pl.Float64)
    series = pl.concat(each.series.select("origin", "parent") for each in matched.readings.values())
    if (alike := series.select(origin=pl.when(is_imported).then(origin)).unique()).height == 1:
        only, stated = alike.with_columns(stated_users=users).row(0)
        grid = grid.with_columns(origin=pl.lit(only, pl.String), stated_users=pl.lit(stated, pl.Float64))
    else:
        imported = minutes_of(matched, is_imported, "origin").with_columns(stated_users=users)
        grid = grid.join(
            imported.group_by(_CELL).agg(origin.min(), pl.max("stated_users")), on=_CELL, how="left"
        )
    return grid.with_columns(origin=pl.when(~(pl.col("live_agent") | pl.col("live_vsphere"))).then(origin))


def _instances(
    hosts: pl.DataFrame, matched: Matched, parts: Mapping[str, pl.DataFrame], site: Site
) -> pl.DataFrame:
    """The instances of the first source that has any, so that one object's total hides no disk of another's."""
    found = []
    for metric in (each for each in site.catalog.public if each.per_instance):
        name = pl.lit(metric.name)
        weight = pl.col(metric.weight) if metric.weight else pl.lit(None, pl.Float64)
        lacking = hosts.select(
            "cell",
            "host",
            "time",
            value=metric.name,
            weight=weight,
            taken=formulas.source_column(metric.name),
        ).drop_nulls("taken")
        totals = []
        for position, (source, _) in enumerate(metric.sources):
            reading, is_taken = matched.readings.get((metric.name, position)), pl.col("taken") == position
            if not source.inputs:
                found.append(lacking.filter(is_taken).with_columns(metric=name))
                lacking = lacking.filter(~is_taken)
            elif reading and (open_to_it := lacking.filter(pl.col("taken") <= position)).height:
                rows = (
                    (parts[metric.name].lazy() if metric.name in parts else reading.by_instance())
                    .select("cell", "value", "weight", instance=pl.col("part").cast(pl.String), metric=name)
                    .filter(pl.any_horizontal(pl.col("value", "weight").is_not_null()))
                    .join(open_to_it.lazy().drop("value", "weight"), on="cell")
                    .collect()
                )
                found.append(rows.drop_nulls("instance"))
                totals.append(rows.filter(pl.col("instance").is_null(), is_taken))
                lacking = lacking.join(found[-1], on="cell", how="anti")
        found += [total.join(lacking, on="cell", how="semi") for total in totals]
    return pl.concat(found, how="diagonal") if found else pl.DataFrame()


def _with_inventory(grid: pl.DataFrame, inventory: Inventory) -> pl.DataFrame:
    schema = dict.fromkeys(["host", "baseline"], pl.String) | dict.fromkeys(NUMBERS, pl.Float64)
    listed = pl.DataFrame([vars(inventory.machine(host)) for host in grid["host"].unique()], schema=schema)
    return grid.join(listed.rename({name: f"inventory_{name}" for name in NUMBERS}), on="host", how="left")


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
