"""Runs the capacity study on rows of `host_hours`, which is much quicker than deriving them."""

from datetime import timedelta

import numpy as np
import polars as pl

from made_up import MONDAY, OFFICE
from vdiscope.periods import ALL_TIME
from vdiscope.query.views import macros, new_database
from vdiscope.studies.capacity import CapacityOptions, capacity
from vdiscope.studies.capacity_results import Shape

DAYS = 10
TIMES = [MONDAY + timedelta(hours=hour) for hour in range(24 * DAYS)]
USERS = np.rint(30 * np.tile(OFFICE, DAYS))


def hours(hosts, *, only=True, **columns):
    frames = (pl.DataFrame({"time": TIMES, "host": host} | columns) for host in hosts.split())
    return pl.concat(frame.filter(only) for frame in frames)


def capacity_of(site, frames, *, users=None, add_users=None, **shape):
    defaults = {
        **dict.fromkeys(["role", "parent_host", "cpu_basis"], pl.lit(None, pl.String)),
        **dict.fromkeys(site.catalog.figures, pl.lit(None, pl.Float64)),
        "pool": pl.lit("office"),
        "counts_users": pl.lit(True),
        "presence": pl.lit(1.0),
    }
    frames = [rows.drop(pl.selectors.by_dtype(pl.Null)) for rows in frames]
    whole = [
        rows.with_columns(**{k: v for k, v in defaults.items() if k not in rows.columns}) for rows in frames
    ]
    with new_database() as connection:
        connection.register("host_hours", pl.concat(whole, how="diagonal_relaxed"))
        connection.execute("CREATE VIEW stored.host_hours AS FROM temp.main.host_hours")
        connection.execute(
            "CREATE VIEW stored.host_minutes AS SELECT *, 1 AS minutes FROM stored.host_hours LIMIT 0"
        )
        connection.execute(
            "CREATE VIEW broker_machines AS SELECT *, '' AS broker, '' AS hypervisor FROM stored.host_hours LIMIT 0"
        )
        for name in ("last_hour", "users_between"):
            connection.execute(macros()[name])
        options = CapacityOptions(users=users, add_users=add_users, shape=Shape(**shape))
        return capacity(connection, site, ALL_TIME, options)
