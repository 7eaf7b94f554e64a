"""The tables of figures, sessions and timings, and the job that makes each."""

import polars as pl

from vdiscope.definitions.catalog import Catalog
from vdiscope.definitions.site import Site
from vdiscope.model import formulas, rollup, timings
from vdiscope.model.brokers import attempts
from vdiscope.model.brokers import tables as brokers
from vdiscope.model.brokers.jobs import SESSION_TABLES
from vdiscope.model.brokers.series import placements
from vdiscope.model.brokers.sessions import in_parts, session_minutes
from vdiscope.model.expressions import tag
from vdiscope.model.host_hours import host_hours, with_presence
from vdiscope.model.host_minutes import Minutes, host_minutes
from vdiscope.model.lines import read_lines
from vdiscope.model.machine_jobs import (
    MACHINES,
    MOST_BROKER_FIGURES,
    estate_of,
    machine_jobs,
    machine_minutes,
    matched,
    named,
    stated_users,
    with_steady_names,
)
from vdiscope.model.series import counters_of
from vdiscope.model.sources import Matched
from vdiscope.model.timings import EVENTS, TIMERS
from vdiscope.model.user_minutes import LISTS_REACH, SESSION_FIELDS, unlisted, user_minutes
from vdiscope.periods import HOUR, MINUTE, Period
from vdiscope.store.declaration import NO_TIME, SAMPLES, Job, Output, Reach, Work, columns
from vdiscope.store.derived import conformed
from vdiscope.store.samples import LIVE

_SESSIONS = "vdi_session"
_INSTANCES = Output(
    "instance_minutes", columns(times="time", texts="host metric instance", numbers="value weight")
)
_REJECTED = Output(
    "rejected_samples",
    columns(times="time", texts="host object instance counter reason job", numbers="value"),
)
_TIMINGS = Output(
    "timings",
    columns(
        times="time",
        texts="host role pool kind name user_name method origin",
        counts="session_id",
        flags="cold ok",
        numbers="ms",
    ),
)


def model_jobs(site: Site) -> list[Job]:
    catalog = site.catalog
    sessions = columns(
        times="time logon_time",
        texts="user_name host state",
        counts="session_id",
        numbers=catalog.session_metrics,
    )
    return [
        *machine_jobs(catalog),
        Job(
            "host_minutes",
            with_steady_names(_host_minutes),
            [_minutes_table(catalog), _INSTANCES, _REJECTED],
            {SAMPLES: Reach()},
            looks_up=[MACHINES, brokers.FIGURES.name, brokers.STATES.name],
            most_looked_up={brokers.FIGURES.name: MOST_BROKER_FIGURES},
            # A weight adds up rows that each look back themselves.
            look_back=formulas.LOOK_BACK + formulas.MAX_GAP,
            counters=counters_of(catalog, catalog.metrics.values()),
            most_rows=machine_minutes,
        ),
        Job("host_hours", _host_hours, [_hours_table(catalog)], {"host_minutes": Reach()}, HOUR),
        Job(
            "user_minutes",
            with_steady_names(_user_minutes),
            [Output("user_minutes", sessions), _REJECTED],
            {SAMPLES: Reach(LISTS_REACH, LISTS_REACH)},
            looks_up=[MACHINES, *SESSION_TABLES],
            most_looked_up={
                brokers.SPANS.name: 40_000,
                brokers.EVENTS.name: 200_000,
                brokers.READINGS.name: 600_000,
            },
            # Each window reads the lists on both sides of it, so shorter ones would mostly read those again.
            shortest=4 * MINUTE,
            counters={**counters_of(catalog, catalog.session_metrics.values()), _SESSIONS: None},
        ),
        Job(
            "timings",
            with_steady_names(_timings),
            [_TIMINGS],
            {SAMPLES: Reach(attempts.SAME_LOGON, timings.EVENTS_LOOK_BACK)},
            looks_up=[MACHINES, brokers.EVENTS.name],
            most_looked_up={brokers.EVENTS.name: brokers.MOST_EVENTS},
            counters=dict.fromkeys([EVENTS, TIMERS]),
        ),
    ]


def minutes_from(work: Work, found: Matched) -> Minutes:
    before = Period(work.period.start - formulas.LOOK_BACK, work.period.start)
    earlier = formulas.read_earlier(work.tables["host_minutes"], before, work.site.catalog)
    estate = estate_of(work)
    return host_minutes(
        found, estate, earlier, work.site, stated_users(work.samples), placements(work, estate)
    )


def _figures(catalog: Catalog) -> list[str]:
    return [*catalog.figures, *map(rollup.weight_column, rollup.weighted(catalog))]


def _minutes_table(catalog: Catalog) -> Output:
    return Output(
        "host_minutes",
        columns(
            times=["time", "last_at", *formulas.count_times(catalog).values()],
            texts=["host", *rollup.LABELS, "origin"],
            counts="minutes",
            numbers=["seconds", *_figures(catalog), *catalog.remembered],
            flags="counts_users live_agent live_vsphere broker_only",
        ),
    )


def _hours_table(catalog: Catalog) -> Output:
    numbers = [*_figures(catalog), *rollup.extremes(catalog), "presence", "cost_weight"]
    return Output(
        "host_hours",
        columns(
            times="time first_minute last_minute",
            texts=["host", *rollup.LABELS],
            counts="minutes",
            numbers=numbers,
            flags="counts_users",
        ),
    )


def _host_minutes(work: Work) -> None:
    found = matched(work, work.site.catalog.metrics)
    minutes = minutes_from(work, found)
    work.replace("host_minutes", minutes.hosts)
    work.replace("instance_minutes", minutes.instances)
    _list_rejected(work, found.rejected)


def _list_rejected(work: Work, rows: pl.DataFrame) -> None:
    job = pl.lit(work.job.name)
    work.replace("rejected_samples", rows.with_columns(job=job).head(rows.height), only=pl.col("job") == job)


def _host_hours(work: Work) -> None:
    shares = work.shares("host_minutes")
    parts = (host_hours(work.read("host_minutes", where=share), work.site.catalog) for share in shares)
    rows = pl.concat(conformed(part, work.tables["host_hours"].columns) for part in parts)
    work.replace("host_hours", with_presence(rows, work.read("host_minutes", names=["time"])))


def _user_minutes(work: Work) -> None:
    reach = work.period.widened(LISTS_REACH, LISTS_REACH)
    lists = named(work, read_lines(work.samples, reach, _SESSIONS, SESSION_FIELDS))
    found = matched(work, work.site.catalog.session_metrics) if lists.height else None
    rows = user_minutes(lists, found) if found else pl.DataFrame()
    if brokers.has_brokers(work):
        for part in in_parts(work):
            brokered = unlisted(session_minutes(part, estate_of(part)), lists)
            part.replace("user_minutes", pl.concat([rows, brokered], how="diagonal_relaxed"))
    else:
        work.replace("user_minutes", rows)
    _list_rejected(work, found.rejected if found else pl.DataFrame())


def _timings(work: Work) -> None:
    entries = work.site.events
    events = read_lines(
        work.samples,
        work.period.widened(timings.EVENTS_LOOK_BACK, NO_TIME),
        EVENTS,
        timings.event_fields(entries),
        tag("Source").is_in([entry.provider for entry in entries]).fill_null(True),
    )
    events = named(work, timings.at_their_origin(events)).explode("time", "tie")

    def timed(period: Period) -> pl.DataFrame:
        timers = named(work, read_lines(work.samples, period, TIMERS, timings.TIMING_FIELDS))
        return timings.from_helpers(timers.explode("time"))

    logged = [timings.from_events(events, entry) for entry in entries if events.height]
    brokered = [attempts.logons(work, estate_of(work), timed)] if brokers.has_brokers(work) else []
    rows = pl.concat([timed(work.period), *logged, *brokered], how="diagonal").with_columns(
        pl.col("origin").replace(LIVE, None)
    )
    work.replace("timings", estate_of(work).with_facts(rows) if rows.height else rows)
