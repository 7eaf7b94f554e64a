"""Per-user cost and saturation for Citrix, Horizon and RDS estates."""

from __future__ import annotations

from contextlib import contextmanager
from typing import TYPE_CHECKING

from vdiscope.errors import VdiscopeError

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from datetime import date
    from os import PathLike

    from duckdb import DuckDBPyConnection

    from vdiscope.definitions.site import Site
    from vdiscope.periods import Period
    from vdiscope.studies.capacity_results import Capacity
    from vdiscope.studies.results import Comparison, Knee

    # ISO 8601 or an age such as "7d", or a date or datetime. In the site's time zone unless it says otherwise.
    When = str | date | None

__all__ = ["VdiscopeError", "capacity", "compare", "connect", "knee"]


def connect(data_dir: str | PathLike[str] = "vdiscope-data") -> DuckDBPyConnection:
    """A DuckDB connection with every view.

    It is a snapshot that stays readable for at least an hour. Connect again to see newer data.
    """
    # Imported here so that the collector's process does not load DuckDB.
    from vdiscope.config.folder import DataFolder
    from vdiscope.query.views import connect_to

    return connect_to(DataFolder.at(data_dir))


def capacity(
    data_dir: str | PathLike[str] = "vdiscope-data",
    *,
    pool: str | None = None,
    users: float | None = None,
    add_users: float | None = None,
    baseline: str | None = None,
    vm_vcpus: int | None = None,
    vm_gb: float | None = None,
    host_cores: int | None = None,
    host_mhz: float | None = None,
    host_gb: float | None = None,
    start: When = None,
    end: When = None,
) -> Capacity:
    """The users that fit in each pool with its largest host gone, and what to add, as `vdiscope capacity` prints."""
    from vdiscope.studies import capacity as study
    from vdiscope.studies.capacity_results import Shape

    shape = Shape(vm_vcpus, vm_gb, host_cores, host_mhz, host_gb)
    options = study.CapacityOptions(pool, users, baseline, add_users, shape)
    with _opened(data_dir) as (connection, site):
        return study.capacity(connection, site, _period(start, end, site), options)


def compare(
    data_dir: str | PathLike[str] = "vdiscope-data",
    *,
    before: str | tuple[When, When] | None = None,
    after: str | tuple[When, When] | None = None,
    change: str | None = None,
    groups: Sequence[str] = (),
    runs: Sequence[str] = (),
    pool: str | None = None,
    host: str | None = None,
    metrics: Sequence[str] = (),
    with_incidents: bool = False,
    start: When = None,
    end: When = None,
) -> Comparison:
    """Two periods, the two sides of a change, groups of hosts, or named runs, as `vdiscope compare` prints them."""
    from vdiscope.studies import compare as study
    from vdiscope.studies.groups import CompareOptions

    with _opened(data_dir) as (connection, site):
        first, second = (_between(ends, site) if ends else None for ends in (before, after))
        options = CompareOptions(
            first, second, tuple(groups), tuple(runs), pool, host, tuple(metrics), change, with_incidents
        )
        return study.compare(connection, site, _period(start, end, site), options)


def knee(
    data_dir: str | PathLike[str] = "vdiscope-data",
    *,
    host: str,
    load: str = "users",
    response: str,
    limit: float | None = None,
    name: str | None = None,
    run: str | None = None,
    start: When = None,
    end: When = None,
) -> Knee:
    """The load at which `response` leaves its baseline or passes `limit`, as `vdiscope knee` prints it."""
    from vdiscope.config.folder import DataFolder
    from vdiscope.engine.tables import Tables
    from vdiscope.studies import knee as study

    options = study.KneeOptions(host, load, response, limit, name, run)
    with _opened(data_dir) as (connection, site):
        tables = Tables(DataFolder.at(data_dir), site)
        return study.knee(connection, tables, site, _period(start, end, site), options)


def _period(start: When, end: When, site: Site) -> Period:
    from vdiscope.periods import parse_period

    return parse_period(str(start or ""), str(end or ""), site.config.zone)


def _between(period: str | tuple[When, When], site: Site) -> Period:
    ends = period.split("/") if isinstance(period, str) else period
    if len(ends) != 2:
        raise VdiscopeError(
            f'"{period}" is not a period. Write FROM/TO, such as 2026-03-02/2026-03-09 or 14d/7d.'
        )
    return _period(ends[0], ends[1], site)


@contextmanager
def _opened(data_dir: str | PathLike[str]) -> Iterator[tuple[DuckDBPyConnection, Site]]:
    from vdiscope.config.folder import DataFolder
    from vdiscope.definitions.site import load_site
    from vdiscope.query.views import connect_to

    folder = DataFolder.at(data_dir)
    site = load_site(folder)
    with connect_to(folder, site) as connection:
        yield connection, site
