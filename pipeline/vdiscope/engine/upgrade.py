"""Brings a store of format 1 to format 2. All that knows of format 1's tables is here.

Samples, the log and imports are the same in both. Derived rows get the new columns, worked out from the old ones,
since those whose samples are gone cannot be made again. The backlog then makes the others again.
Each step can be done twice, and the format's number changes last, so the upgrade can be killed at any moment.
"""

import json
import logging
import time
from collections import Counter
from contextlib import suppress

import polars as pl

from vdiscope.config import durable
from vdiscope.config.folder import FORMAT_FILE, FORMAT_VERSION, LEDGER, DataFolder, check_format
from vdiscope.definitions.catalog import Catalog
from vdiscope.definitions.inventory import HYPERVISORS
from vdiscope.definitions.names import short_name
from vdiscope.definitions.site import Site
from vdiscope.detect.upgrade import upgrade_from_format_1
from vdiscope.engine.batching import Batcher
from vdiscope.engine.derive import Deriver
from vdiscope.engine.fleet_sums import add_up_again
from vdiscope.engine.ledger import Ledger
from vdiscope.engine.tables import Tables
from vdiscope.model.expressions import DAY_OF, NAME_STEM
from vdiscope.model.host_hours import host_hours, with_presence
from vdiscope.model.weights import weights_of
from vdiscope.periods import DAY, HOUR, Period, union
from vdiscope.store import damage, derived
from vdiscope.store.declaration import LOGIC
from vdiscope.store.disk import Disk
from vdiscope.store.owner import jobs_lock
from vdiscope.supervision import beat

log = logging.getLogger(__name__)
_OLD = pl.col(LOGIC).is_null()
_POOL = pl.coalesce("pool", NAME_STEM)
_MACHINE = ["time", "host"]


def open_tables(folder: DataFolder, site: Site) -> Tables:
    tables = Tables(folder, site)
    if _format_of(tables) < FORMAT_VERSION:
        with jobs_lock(folder.create()):
            if _format_of(tables) < FORMAT_VERSION:
                _upgrade(tables, site)
    return tables


def _format_of(tables: Tables) -> int:
    """The data folder's own counts too, since its tables may have been copied to a new shared store."""
    versions = [FORMAT_VERSION]
    for storage in (tables.samples.storage, Disk(tables.samples.folder)):
        with suppress(FileNotFoundError):
            versions.append(check_format(storage.url(FORMAT_FILE), storage.read(FORMAT_FILE).decode()))
    return min(versions)


def _upgrade(tables: Tables, site: Site) -> None:
    folder, storage = tables.samples.folder, tables.samples.storage
    log.info("Upgrading %s to format %d.", storage.url("").rstrip("/"), FORMAT_VERSION)
    list(damage.scrub(tables.derived))
    _keep_names(tables)
    upgrade_from_format_1(tables, site)
    held = [
        file.period for name in ("host_minutes", "host_hours", "timings") for file in tables[name].files()
    ]
    batcher = Batcher(tables, next(job for job in tables.jobs if job.name == "host_hours"))
    due = time.monotonic() + site.config.server.job_seconds
    for days in reversed([*batcher.windows(union(each.aligned(HOUR) for each in held))]):
        beat()
        _figures(tables, site.catalog, days)
        add_up_again(tables, site, days)
        _timings(tables, days)
        if time.monotonic() >= due:
            Deriver(tables, site, Ledger.load(folder)).take_in()
            due = time.monotonic() + site.config.server.job_seconds
    storage.write(FORMAT_FILE, f"{FORMAT_VERSION}\n")
    durable.write_text(folder.root / FORMAT_FILE, f"{FORMAT_VERSION}\n")


def _keep_names(tables: Tables) -> None:
    """In format 1 all machines of one short name kept their domains. Their history goes on under those names."""
    with suppress(FileNotFoundError, ValueError):
        names = json.loads(tables.samples.storage.read(LEDGER)).get("qualified_names", [])
        counts, ledger = Counter(map(short_name, names)), Ledger.load(tables.samples.folder)
        ledger.namesakes |= {name for name in names if counts[short_name(name)] > 1}
        ledger.save(tables.samples.folder)


def _figures(tables: Tables, catalog: Catalog, period: Period) -> None:
    """The minutes go last, since while they are old the rest is done again."""
    old_hours = derived.read(tables["host_hours"], period, where=_OLD)
    if old_hours.is_empty() and derived.read(tables["host_minutes"], period, ["time"], where=_OLD).is_empty():
        return
    stored = derived.read(tables["host_minutes"], period)
    minutes = pl.concat([_with_new_columns(stored.filter(_OLD), catalog), stored.filter(~_OLD)]).sort("time")
    made = with_presence(host_hours(minutes, catalog), minutes.select("time")).with_columns(
        pl.lit(0).alias(LOGIC)
    )
    # Minutes may have been lost to damage, and their hours kept.
    alone = _with_new_columns(old_hours.join(made, on=_MACHINE, how="anti"), catalog)
    alone = alone.with_columns(first_minute="time", last_minute="time")
    hours = pl.concat(derived.conformed(rows, tables["host_hours"].columns) for rows in (made, alone))
    _machines(tables, hours, period.aligned(DAY))
    derived.replace(tables["host_hours"], period, hours)
    derived.replace(tables["host_minutes"], period, minutes)


def _with_new_columns(rows: pl.DataFrame, catalog: Catalog) -> pl.DataFrame:
    """A hypervisor's users counted where none of its VMs had any."""
    on_vms = rows.drop_nulls("users").select("time", host="parent_host", on_vms=True).unique()
    seconds = 60.0 * pl.col("minutes").fill_null(1)
    weights = (
        weight
        for metric in catalog.public
        for weight in weights_of(
            metric.name, pl.when(pl.col(metric.name).is_not_null()).then(seconds), catalog
        )
    )
    return (
        rows.join(on_vms, on=_MACHINE, how="left")
        .with_columns(
            *weights,
            pl.col("minutes").fill_null(1),
            pl.lit(0, pl.Int64).alias(LOGIC),
            seconds=seconds,
            pool=_POOL,
            counts_users=~pl.col("role").is_in(HYPERVISORS).fill_null(False) | pl.col("on_vms").is_null(),
        )
        .select(rows.columns)
    )


def _machines(tables: Tables, hours: pl.DataFrame, days: Period) -> None:
    source = pl.lit("an earlier release")
    found = (
        hours.sort("time")
        .group_by(DAY_OF, "host")
        .agg(pl.col("role", "pool", "counts_users").drop_nulls().last(), first_seen=pl.min("first_minute"))
        .with_columns(
            name="host", full_name="host", is_namesake=False, name_source=source, pool_source=source
        )
        .with_columns(pl.lit(0).alias(LOGIC), role_source=pl.when(pl.col("role").is_not_null()).then(source))
    )
    for table in (tables["machine_names"], tables["machines"]):
        known = derived.read(table, days)
        new = derived.conformed(found.join(known, on=_MACHINE, how="anti"), table.columns)
        derived.replace(table, days, pl.concat([known, new]))


def _timings(tables: Tables, period: Period) -> None:
    facts = derived.read(tables["machines"], period.aligned(DAY), ["time", "host", "role", "pool"])
    rows = derived.read(tables["timings"], period, where=_OLD).drop("role", "pool")
    rows = rows.with_columns(day=DAY_OF).join(facts.rename({"time": "day"}), on=["day", "host"], how="left")
    if rows.height:
        rows = rows.with_columns(pl.lit(0).alias(LOGIC), pool=_POOL)
        derived.replace(tables["timings"], period, rows, only=_OLD)
