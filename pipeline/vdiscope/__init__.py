"""Per-user cost and saturation for Citrix, Horizon and RDS estates."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

from vdiscope.errors import VdiscopeError

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from datetime import date
    from os import PathLike

    from duckdb import DuckDBPyConnection

    from vdiscope.definitions.site import Site
    from vdiscope.periods import Period
    from vdiscope.studies.results import Capacity, Comparison, Knee

    # ISO 8601 or an age such as "7d", or a date or datetime. UTC unless it says otherwise.
    When = str | date | None

__all__ = ["VdiscopeError", "capacity", "compare", "connect", "knee"]

_Options = TypeVar("_Options")
_Result = TypeVar("_Result")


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
    baseline: str | None = None,
    start: When = None,
    end: When = None,
) -> Capacity:
    """The users that fit in each pool with its largest host gone, as `vdiscope capacity` prints them."""
    from vdiscope.studies import capacity as study

    return _run(study.capacity, data_dir, _period(start, end), study.CapacityOptions(pool, users, baseline))


def compare(
    data_dir: str | PathLike[str] = "vdiscope-data",
    *,
    before: str | tuple[When, When] | None = None,
    after: str | tuple[When, When] | None = None,
    groups: Sequence[str] = (),
    runs: Sequence[str] = (),
    pool: str | None = None,
    host: str | None = None,
    metrics: Sequence[str] = (),
    start: When = None,
    end: When = None,
) -> Comparison:
    """Two periods, or groups of hosts, or named runs, as `vdiscope compare` prints them."""
    from vdiscope.studies import compare as study

    first, second = (_between(ends) if ends else None for ends in (before, after))
    options = study.CompareOptions(first, second, tuple(groups), tuple(runs), pool, host, tuple(metrics))
    return _run(study.compare, data_dir, _period(start, end), options)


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
    from vdiscope.studies import knee as study

    options = study.KneeOptions(host, load, response, limit, name, run)
    return _run(study.knee, data_dir, _period(start, end), options)


def _period(start: When, end: When) -> Period:
    from vdiscope.periods import parse_period

    return parse_period(str(start or ""), str(end or ""))


def _between(period: str | tuple[When, When]) -> Period:
    ends = period.split("/") if isinstance(period, str) else period
    if len(ends) != 2:
        raise VdiscopeError(
            f'"{period}" is not a period. Write FROM/TO, such as 2026-03-02/2026-03-09 or 14d/7d.'
        )
    return _period(*ends)


def _run(
    study: Callable[[DuckDBPyConnection, Site, Period, _Options], _Result],
    data_dir: str | PathLike[str],
    period: Period,
    options: _Options,
) -> _Result:
    from vdiscope.config.folder import DataFolder
    from vdiscope.definitions.site import load_site
    from vdiscope.query.views import connect_to

    folder = DataFolder.at(data_dir)
    site = load_site(folder)
    with connect_to(folder, site) as connection:
        return study(connection, site, period, options)
