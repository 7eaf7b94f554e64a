"""The derived tables of a large estate over 90 days, multiplied from a simulated week of 100 machines."""

from dataclasses import replace

import numpy as np
import polars as pl
from measuring import prepared, say
from stores import END, settle

from harness import store_live
from vdiscope.config.folder import DataFolder
from vdiscope.engine.cycle import Jobs
from vdiscope.periods import DAY, HOUR, MINUTE, Period, floor
from vdiscope.query.views import SQL_FOLDER
from vdiscope.simulation import Estate, demo_estate
from vdiscope.store import derived
from vdiscope.store.table import TableFile

SIMULATED_MACHINES = 100
DAYS = 90
WEEK = 7 * DAY
HISTORY = Period(floor(END, HOUR) - DAYS * DAY, END)
# Of these, only the minutes at the start of a range, and the week of the published baselines, are read further back.
KEPT = {
    "host_minutes": [
        *(Period(END - age, END - age + HOUR) for age in (DAYS * DAY, WEEK)),
        Period(END - 2 * DAY, END),
    ],
    "fleet_minutes": [Period(END - DAY, END)],
    **{name: [Period(END - DAY, END)] for name in ("user_minutes", "process_minutes", "instance_minutes")},
}
_NAMES = {"host", "parent_host", "pool", "user_name", "incident_id"}
_ROWS_IN_A_FILE = 2_000_000


def simulated(options):
    """The demo's hospital, with more desktops. It goes through the jobs."""

    def make(folder):
        plan = demo_estate(END, options.seed).plan
        desktops = next(pool for pool in plan.pools if pool.role == "desktop")
        hosts = tuple(f"vdi{number:02}" for number in range(69))
        more = replace(desktops, name="vdi", hosts=hosts, hypervisors=("esx06", "esx07", "esx08"))
        estate, data = Estate(replace(plan, pools=(*plan.pools, more))), folder / "data"
        for day in range(8):
            start = plan.start + day * DAY
            store_live(data, estate.lines(start, min(start + DAY, END)))
        baseline = "esx0[12],,,dell-2014-esxi-standard-disk\n"
        (data / "inventory.csv").write_text(estate.inventory_csv() + baseline)
        settle(data)

    return prepared(options, f"store-{options.seed}-hospital", make) / "data"


def large_estate(options):
    copies = max(options.agents // SIMULATED_MACHINES, 1)

    def make(folder):
        small, large = (
            Jobs(DataFolder.at(data).create()).tables for data in (simulated(options), folder / "data")
        )
        factors = np.random.default_rng(options.seed).uniform(0.8, 1, copies)
        for table in small.derived:
            if (SQL_FOLDER / f"{table.name}.sql").exists():
                say(f"Multiplying {table.name}")
                _store(large[table.name], _multiplied(table, factors))
        _store(large.health, _health())

    return prepared(options, f"store-{options.seed}-{copies}-hospitals", make) / "data"


def _store(table, parts):
    """In files as the jobs leave them, but in one commit."""
    files = []
    table.root.mkdir(parents=True, exist_ok=True)
    for rows in parts:
        path, times = table.root / f"{len(files)}.parquet", rows["time"]
        held = {name: kind for name, kind in table.columns.items() if name in rows.columns}
        derived.conformed(rows, held).write_parquet(path, compression_level=1, row_group_size=50_000)
        files.append(
            TableFile(path.name, path.stat().st_size, len(rows), {"time": times[0]}, {"time": times[-1]})
        )
    if files:
        table.commit(files)


def _multiplied(small, factors):
    week = derived.read(small, Period(END - WEEK, END))
    weeks = [_earlier(week, count) for count in range(DAYS // 7 + 1)]
    for day in (day for period in KEPT.get(small.name, [HISTORY]) for day in period.split(DAY)):
        rows = pl.concat(each.filter(derived.during(day)) for each in weeks)
        rows = rows.sort(name for name in ("time", "host") if name in rows.columns)
        file = (pl.col("time").rank("min") - 1) // (_ROWS_IN_A_FILE // len(factors))
        for _, part in rows.group_by(file.alias("file"), maintain_order=True):
            yield _copies(part, factors)


def _earlier(rows, weeks):
    own_ids = [pl.col("incident_id") + f"-{weeks}"] * ("incident_id" in rows.columns)
    return rows.with_columns(pl.col(derived.TIME) - weeks * WEEK, *own_ids)


def _copies(rows, factors):
    """Each copy has its own names, and its figures are scaled, so that files do not shrink by repeating."""
    sites = pl.DataFrame({"site": [f"s{site:03}-" for site in range(len(factors))], "factor": factors})
    filled = rows.select(each.name for each in rows if each.null_count() < rows.height or each.name == "time")
    figures = [
        name
        for name, kind in filled.schema.items()
        if kind == pl.Float64 and not name.endswith(("weight", "users", "users_peak", "seconds", "presence"))
    ]
    copies = sites.join(filled.select("time").with_row_index(), how="cross").sort("time", "site", "index")
    return (
        filled[copies["index"]]
        .with_columns(copies["site"], copies["factor"])
        .with_columns(
            *((pl.col("site") + pl.col(name)).alias(name) for name in _NAMES & set(filled.columns)),
            *(pl.col(name) * pl.col("factor") for name in figures),
        )
    )


def _health():
    """The server notes these in every cycle, whatever the size of the estate."""
    metrics = [
        "job_lag_seconds",
        "job_cycle_seconds",
        "last_write_age_seconds",
        "disk_free_bytes",
        "store_bytes",
        "pending_values",
        "values_total",
        "refused_lines_total",
        "refused_requests_total",
    ]
    times = pl.DataFrame({"time": pl.datetime_range(HISTORY.start, END, MINUTE, eager=True)})
    rows = times.join(pl.DataFrame({"metric": metrics}), how="cross")
    rows = rows.sort("time").with_columns(value=pl.col("time").dt.minute(), day=pl.col("time").dt.date())
    return rows.partition_by("day")
