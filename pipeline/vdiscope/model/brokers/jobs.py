"""The jobs of broker data. Only the first runs in every cycle. The others run when it finds a change."""

from collections import defaultdict
from functools import lru_cache
from pathlib import Path

import polars as pl

from vdiscope._collector import most_rows
from vdiscope.model.brokers import attempts, citrix, horizon, tables
from vdiscope.model.brokers.changes import store
from vdiscope.model.brokers.fields import Rows, rows_of
from vdiscope.model.brokers.figures import figures
from vdiscope.model.formulas import LOOK_BACK
from vdiscope.model.machine_jobs import MACHINES, estate_of, with_steady_names
from vdiscope.model.machines import Estate
from vdiscope.periods import DAY, HOUR
from vdiscope.store.declaration import SAMPLES, Job, Reach, Work
from vdiscope.supervision import beat

_AS_READ = [tables.STATES, tables.SPANS, tables.EVENTS, tables.READINGS, tables.POLLS]
# What the sessions are worked out from. The first is the largest.
SESSION_TABLES = [each.name for each in (tables.READINGS, tables.SPANS, tables.EVENTS, tables.POLLS)]
_CAN_SERVE = ["registered", "off", "changing"]


def _polls(work: Work, measurement: str) -> Rows:
    yield tables.POLLS.name, rows_of(work, measurement, ["done"])


_READERS = {**citrix.READERS, **horizon.READERS, "vdi_poll": _polls}
MEASUREMENTS = tuple(_READERS)


@lru_cache(maxsize=4096)
def _holds(path: Path, *measurements: str) -> bool:
    """From the file's dictionaries alone, so that a site without brokers pays next to nothing."""
    return most_rows(path, dict.fromkeys(each.lower() for each in measurements)) != 0


def _read(work: Work) -> None:
    files = work.samples.fetch(work.samples.files_in(work.period))
    paths, found = [path for path in files if _holds(path, *MEASUREMENTS)], defaultdict(list)
    for measurement, read in _READERS.items():
        if any(_holds(path, measurement) for path in paths):
            for table, rows in read(work, measurement):
                found[table].append(rows)
    for output in _AS_READ:
        store(work, output, found[output.name])


def _figures(work: Work) -> None:
    for day in work.split(DAY):
        beat()
        found = [figures(day)] if tables.has_brokers(work) else []
        # A minute's weight and its count of users look back.
        store(day, tables.FIGURES, found, LOOK_BACK)


def _named(estate: Estate, rows: pl.DataFrame) -> pl.DataFrame:
    """With each machine's own name, role and pool, since the inventory goes before the broker."""
    rows = rows.with_columns(host=estate.hosts(rows["host"])).rename({"pool": "its_pool", "role": "its_role"})
    return estate.with_facts(rows).with_columns(
        pl.coalesce("pool", "its_pool"), pl.coalesce("role", "its_role")
    )


def _connections_and_machines(work: Work) -> None:
    connections = machines = pl.DataFrame()
    if tables.has_brokers(work):
        estate = estate_of(work)
        connections = _named(estate, attempts.connections(work))
        machines = _named(estate, work.read(tables.STATES.name))
        machines = machines.with_columns(
            pl.col("takes_sessions") & pl.col("state").is_in(_CAN_SERVE),
            hypervisor=estate.hosts(machines["hypervisor"]),
        )
    work.replace(tables.CONNECTIONS.name, connections)
    work.replace(tables.MACHINES.name, machines)


BROKER_JOBS = [
    Job(
        "broker rows",
        _read,
        _AS_READ,
        {SAMPLES: Reach()},
        counters=dict.fromkeys(map(str.lower, MEASUREMENTS)),
        by_day=False,
    ),
    Job("broker figures", _figures, [tables.FIGURES], {}, HOUR, looks_up=SESSION_TABLES, by_day=False),
    Job(
        "connections",
        with_steady_names(_connections_and_machines),
        [tables.CONNECTIONS, tables.MACHINES],
        {},
        looks_up=[tables.STATES.name, tables.EVENTS.name, MACHINES],
        most_looked_up={tables.EVENTS.name: tables.MOST_EVENTS},
    ),
]
