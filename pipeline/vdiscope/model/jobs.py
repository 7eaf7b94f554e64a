"""The tables of the model, and the job that makes each."""

from collections.abc import Iterable, Mapping

import polars as pl

from vdiscope.definitions.catalog import Metric
from vdiscope.definitions.names import Naming, clashing, qualified
from vdiscope.definitions.site import Site
from vdiscope.model import formulas, timings
from vdiscope.model.expressions import tag
from vdiscope.model.host_hours import host_hours, with_presence
from vdiscope.model.host_minutes import host_minutes
from vdiscope.model.lines import read_lines
from vdiscope.model.machines import Matched, match
from vdiscope.model.series import SeriesIndex, counters_of, machine_names, read_series, spellings_in
from vdiscope.model.user_minutes import LISTS_REACH, SESSION_FIELDS, user_minutes
from vdiscope.periods import HOUR, MINUTE, Period
from vdiscope.store.declaration import NO_TIME, SAMPLES, Job, Output, Reach, Work, columns
from vdiscope.store.derived import conformed
from vdiscope.store.imports import list_imports
from vdiscope.store.samples import Samples

_SESSIONS, _EVENTS, _TIMERS = "vdi_session", "win_eventlog", "vdi_timing"
_LABELS = "host role pool parent_host baseline cpu_basis"


def model_jobs(site: Site) -> list[Job]:
    catalog = site.catalog
    figures = list(catalog.figures)
    peaks = [f"{metric.name}_peak" for metric in catalog.public if metric.peak]
    minutes = columns(
        times="time",
        texts=_LABELS,
        counts="minutes",
        numbers=figures + catalog.remembered,
        flags="live_agent live_vsphere",
    )
    instances = columns(times="time", texts="host metric instance", numbers="value weight")
    hours = columns(
        times="time", texts=_LABELS, counts="minutes", numbers=[*figures, *peaks, "presence", "cost_weight"]
    )
    sessions = columns(
        times="time logon_time",
        texts="user_name host state",
        counts="session_id",
        numbers=catalog.session_metrics,
    )
    waits = columns(
        times="time",
        texts="host kind name user_name method",
        counts="session_id",
        flags="cold ok",
        numbers="ms",
    )
    return [
        Job(
            "host_minutes",
            _host_minutes,
            [Output("host_minutes", minutes), Output("instance_minutes", instances)],
            {SAMPLES: Reach()},
            look_back=formulas.LOOK_BACK,
            counters=counters_of(catalog, catalog.metrics.values()),
        ),
        Job("host_hours", _host_hours, [Output("host_hours", hours)], {"host_minutes": Reach()}, HOUR),
        Job(
            "user_minutes",
            _user_minutes,
            [Output("user_minutes", sessions)],
            {SAMPLES: Reach(LISTS_REACH, LISTS_REACH)},
            # Each window reads the lists on both sides of it, so shorter ones would mostly read those again.
            shortest=4 * MINUTE,
            counters={**counters_of(catalog, catalog.session_metrics.values()), _SESSIONS: None},
        ),
        Job(
            "timings",
            _timings,
            [Output("timings", waits)],
            {SAMPLES: Reach(after=timings.EVENTS_LOOK_BACK)},
            counters=dict.fromkeys([_EVENTS, _TIMERS]),
        ),
    ]


def stated_users(samples: Samples) -> dict[str, float]:
    """The figure given with `import --users`, by origin."""
    return {
        each.origin: each.options.users for each in list_imports(samples) if each.options.users is not None
    }


def _host_minutes(work: Work) -> None:
    catalog, before = work.site.catalog, Period(work.period.start - formulas.LOOK_BACK, work.period.start)
    earlier = formulas.read_earlier(work.tables["host_minutes"], before, catalog)
    minutes = host_minutes(matched(work, catalog.metrics), earlier, work.site, stated_users(work.samples))
    work.replace("host_minutes", minutes.hosts)
    work.replace("instance_minutes", minutes.instances)


def _host_hours(work: Work) -> None:
    parts = (
        host_hours(work.read("host_minutes", where=share), work.site) for share in work.shares("host_minutes")
    )
    rows = pl.concat(conformed(part, work.tables["host_hours"].columns) for part in parts)
    work.replace("host_hours", with_presence(rows, work.read("host_minutes", names=["time"])))


def _user_minutes(work: Work) -> None:
    reach = work.period.widened(LISTS_REACH, LISTS_REACH)
    lists = named(work, read_lines(work.samples, reach, _SESSIONS, SESSION_FIELDS))
    rows = (
        user_minutes(lists, matched(work, work.site.catalog.session_metrics))
        if lists.height
        else pl.DataFrame()
    )
    work.replace("user_minutes", rows)


def _timings(work: Work) -> None:
    entries = work.site.events
    events = read_lines(
        work.samples,
        work.period.widened(timings.EVENTS_LOOK_BACK, NO_TIME),
        _EVENTS,
        timings.event_fields(entries),
        tag("Source").is_in([entry.provider for entry in entries]).fill_null(True),
    )
    events = named(work, timings.at_their_origin(events)).explode("time", "tie")
    timers = named(work, read_lines(work.samples, work.period, _TIMERS, timings.TIMING_FIELDS))
    timed = timings.from_helpers(timers.explode("time"))
    logged = [timings.from_events(events, entry) for entry in entries if events.height]
    work.replace("timings", pl.concat([timed, *logged], how="diagonal"))


def matched(work: Work, metrics: Mapping[str, Metric]) -> Matched:
    """The window's series for each source of `metrics`, under their machines' names."""
    catalog = work.site.catalog
    index = SeriesIndex(read_series(work.samples, work.period, catalog, metrics.values()), catalog)
    return match(index, metrics, lambda spellings: _naming(work, spellings))


def named(work: Work, lines: pl.DataFrame) -> pl.DataFrame:
    """`lines`, with each `host` as its machine's name."""
    return machine_names(lines, _naming(work, spellings_in([lines["host"]])), "host")


def _naming(work: Work, spellings: Iterable[str]) -> Naming:
    clashes = clashing(work.qualified_names)
    work.qualified_names.update(qualified(spellings))
    if clashing(work.qualified_names) != clashes:
        work.invalidate(SAMPLES, [file.period for file in work.samples.files()])
    return Naming(work.site.config.analysis.keep_domains, clashing(work.qualified_names))
