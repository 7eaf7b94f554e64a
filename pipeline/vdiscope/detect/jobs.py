"""The tables of findings and incidents, and the job that makes each."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from functools import partial

import polars as pl

from vdiscope.definitions.site import Site
from vdiscope.detect import culprits, silence, site_baselines, suspects, windows
from vdiscope.detect.findings import with_finding_start
from vdiscope.detect.people import people_on_machines
from vdiscope.detect.regrouping import regroup, start_of_lasting
from vdiscope.detect.rule_inputs import SOURCES, Request, check_rules, readings_for
from vdiscope.detect.rules import finding_parts
from vdiscope.periods import DAY, HOUR, MINUTE, Period, floor
from vdiscope.store import derived
from vdiscope.store.declaration import NO_TIME, Job, Output, Reach, TablesByName, Work, columns

# A day of the site's calendar may begin a day before that of UTC.
_REFERENCE = site_baselines.REFERENCE + 2 * DAY
_NAME = "rule host pool instance user_name"
_SUBJECT = f"{_NAME} kind resource title severity role parent_host process detail rule_table"
_TIMES = "time last_seen_at found_at critical_found_at critical_since critical_until open_until"
_SIZES = "peak typical threshold expected depth users_affected"
_CULPRIT_NAMES = "culprit_host culprit_user_name culprit_process culprit_phase"
_CULPRIT_SIZES = "culprit_share culprit_load culprit_usual"
# Far enough back to see whether a finding on minutes or timings had begun, and ahead to the end of its first hour.
_AROUND_A_START = 3 * HOUR
# The newest minutes of the machines that are sending lie this close together.
_NEWEST = 2 * MINUTE
_VERSION = 2


def _with_its_reference(tables: TablesByName, edge: datetime) -> datetime:
    return edge - _REFERENCE


def _with_its_incident(tables: TablesByName, edge: datetime) -> datetime:
    return floor(start_of_lasting(tables["incidents"], edge) - MINUTE, DAY)


_POOL_HOURS = Output(
    "pool_hours",
    columns(
        times="time", texts="pool role metric name", counts="hosts", numbers="users users_per_host per_host"
    ),
    _with_its_reference,
)
_SITE_BASELINES = Output(
    "site_baselines",
    columns(
        times="time", texts="pool role metric name", counts="reference_hours", numbers="users value expected"
    ),
    _with_its_reference,
)
# Where a feed from a machine stops or resumes.
_CONTACTS = Output(
    "contacts",
    columns(
        times="time",
        texts="host feed origin role pool parent_host",
        numbers="users threshold",
        flags="stops harmless",
    ),
    _with_its_incident,
)
# A finding's stretch within one hour, so that a window can be recomputed alone.
_FINDING_PARTS = Output(
    "finding_parts",
    columns(
        times=_TIMES,
        texts=_SUBJECT,
        numbers=_SIZES,
        counts="sign readings",
        flags="cleared short_capture felt",
    ),
    _with_its_incident,
)
# Who was affected by each part, and by each silence.
_FINDING_PEOPLE = Output(
    "finding_people",
    columns(times="time", texts=f"{_NAME} rule_table person session_host"),
    _with_its_incident,
)
_CULPRITS = Output(
    "culprits",
    columns(times="time", texts=f"{_NAME} {_CULPRIT_NAMES}", numbers=_CULPRIT_SIZES),
    _with_its_incident,
)
# The rows of these four are kept for as long as their incident is.
GROUPED = [
    Output(
        "findings",
        columns(
            times=f"{_TIMES} ended_at stale_at incident_until",
            texts=f"{_SUBJECT} incident_id {_CULPRIT_NAMES}",
            numbers=f"{_SIZES} {_CULPRIT_SIZES}",
            flags="cleared short_capture felt",
        ),
    ),
    Output(
        "causes",
        columns(
            times="time incident_until",
            texts="incident_id rule title host user_name process phase evidence",
            counts="rank",
            numbers="share score",
        ),
    ),
    Output("affected_people", columns(times="time incident_until", texts="incident_id user_name host")),
    Output(
        "incidents",
        columns(
            times="time ended_at last_seen_at stale_at incident_until critical_since critical_until",
            texts="incident_id rule title kind resource severity latest_severity host pool role summary culprit advice",
            numbers="users_affected",
            counts="hosts findings",
            flags="cause_known",
        ),
    ),
]


def detect_jobs(site: Site) -> list[Job]:
    job, margin, here = partial(Job, version=_VERSION), silence.margin(site.silence), Reach()
    # Use is read from `USUAL` before a finding's start to the end of its first hour.
    use = Reach(culprits.ONSET, culprits.USUAL)
    return [
        job("pool_hours", _pool_hours, [_POOL_HOURS], {"host_hours": here, "timings": here}, HOUR),
        job(
            "site_baselines",
            _site_baselines,
            [_SITE_BASELINES],
            {"pool_hours": Reach(after=_REFERENCE)},
            HOUR,
        ),
        *(
            job(
                f"rules on {table}",
                partial(_apply_rules, table),
                [_FINDING_PARTS, _FINDING_PEOPLE] if source.names_people else [_FINDING_PARTS],
                dict.fromkeys(
                    [table, "host_minutes"] if source.has_context else [table], _reach(site, table)
                ),
                HOUR,
            )
            for table, source in SOURCES.items()
        ),
        job(
            "contacts",
            _contacts,
            [_CONTACTS],
            dict.fromkeys(["host_minutes", "timings", "broker_machines"], Reach(margin, margin)),
        ),
        job(
            "finding_people",
            _people,
            [_FINDING_PEOPLE],
            dict.fromkeys(["user_minutes", "host_minutes", "finding_parts", "contacts"], here),
            HOUR,
        ),
        job(
            "culprits",
            _culprits,
            [_CULPRITS],
            {
                **dict.fromkeys(["host_minutes", "user_minutes", "process_minutes"], use),
                "timings": Reach(culprits.ONSET, culprits.USUAL_LOGONS),
                "finding_parts": Reach(_AROUND_A_START, _AROUND_A_START),
            },
            HOUR,
        ),
        job(
            "incidents",
            regroup,
            GROUPED,
            dict.fromkeys(["finding_parts", "contacts", "finding_people", "culprits"], here),
            by_day=False,
            on_silence=True,
        ),
    ]


def check_rules_of(tables: TablesByName, site: Site) -> None:
    check_rules(tables, site)


def _pool_hours(work: Work) -> None:
    costs, waits = (
        site_baselines.pool_hours(work.read("host_hours")),
        site_baselines.pool_waits(work.read("timings")),
    )
    work.replace("pool_hours", pl.concat([costs, waits], how="diagonal_relaxed"))


def _site_baselines(work: Work) -> None:
    pools = work.read("pool_hours", work.period.widened(_REFERENCE, NO_TIME))
    work.replace("site_baselines", site_baselines.site_baselines(pools, work.period, work.site.config.zone))


def _reach(site: Site, table: str) -> Reach:
    """A verdict that looks back is changed by an earlier reading, and so the other way round."""
    chosen = [
        windows.reach(rule, SOURCES[table].cadence) for rule in site.rules.values() if rule.table == table
    ]
    back, ahead = (max([NO_TIME, *(each[side] for each in chosen)]) for side in (0, 1))
    return Reach(before=ahead + SOURCES[table].margin, after=back + SOURCES[table].margin)


def _apply_rules(table: str, work: Work) -> None:
    chosen = [rule for rule in work.site.rules.values() if rule.table == table]
    source, reach, found = SOURCES[table], work.job.inputs[table], []
    read = work.period.widened(reach.after, reach.before)
    if chosen and work.tables[table].files_in(read):
        whole = Request(chosen, work.tables, work.site, read)
        shares: Iterable[Request] = (replace(whole, machines=share) for share in work.shares(table, read))
        if table in suspects.SEARCHED:
            shares = suspects.narrowed(whole, table)
        for request in shares if source.by_machine else [whole]:
            inputs = source.read(request)
            found += [
                finding_parts(rule, source.cadence, readings_for(rule, inputs))
                for rule in request.rules
                if inputs.height
            ]
    own = pl.col("rule_table") == table
    _replace(work, "finding_parts", [each.parts for each in found], own)
    if _FINDING_PEOPLE in work.job.outputs:
        _replace(work, "finding_people", [each.people for each in found], own)


def _replace(work: Work, table: str, frames: list[pl.DataFrame], only: pl.Expr) -> None:
    shaped = [derived.conformed(frame, work.tables[table].columns) for frame in frames if frame.height]
    work.replace(table, pl.concat(shaped) if shaped else pl.DataFrame(), only=only)


def _contacts(work: Work) -> None:
    margin = silence.margin(work.site.silence)
    period = work.period.widened(margin, margin)
    minutes = work.read("host_minutes", period, silence.CONTACT_COLUMNS)
    probes = work.read("timings", period, where=silence.LIVE_PROBE)
    states = work.read("broker_machines", period, ["host", "time", "state"], where=silence.OUT_OF_USE)
    work.replace("contacts", silence.feed_edges(minutes, probes, states, work.site.silence))


def _people(work: Work) -> None:
    """Those who waited for a timing are known from its rule. A deviation, or a process as such, slows nobody."""
    others = ~pl.col("rule_table").is_in([name for name, source in SOURCES.items() if source.names_people])
    slows = (
        (pl.col("kind") == "saturation")
        & pl.col("process").is_null()
        & (pl.col("rule_table") != "host_hours")
    )
    silent = silence.last_minutes(work.read("contacts"))
    parts, found = pl.concat([work.read("finding_parts", where=others & slows), silent], how="diagonal"), []
    if parts.height:
        found.append(people_on_machines(parts, *_sessions_near(work, parts)))
    _replace(work, "finding_people", found, others)


def _sessions_near(work: Work, parts: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The sessions and the VMs of the machines that have these parts.

    Each machine's newest minute is a stop until its next comes. With no session after it, no earlier one matters.
    """
    host, names = pl.col("host"), ["time", "host", "user_name", "state"]
    placed = pl.col("parent_host").is_in(parts["host"].unique().implode())
    vms = work.read("host_minutes", names=["time", "host", "parent_host"], where=placed)
    chosen = pl.concat([parts["host"], vms["host"]]).unique()
    since = max(work.period.start, parts.select(pl.col("time").max()).item() - _NEWEST)
    newest = work.read(
        "user_minutes", Period(since, work.period.end), names, where=host.is_in(chosen.implode())
    )
    ends = parts.join(newest.group_by("host").agg(last=pl.col("time").max()), on="host", how="left")
    longer = ends.filter((pl.col("time") < since) | (pl.col("last") >= pl.col("last_seen_at")))
    if (hosts := pl.concat([longer["host"], vms["host"], vms["parent_host"]]).unique()).is_empty():
        return newest, vms
    earlier = work.read(
        "user_minutes", Period(work.period.start, since), names, where=host.is_in(hosts.implode())
    )
    return pl.concat([earlier, newest]), vms


def _culprits(work: Work) -> None:
    def read(table: str, period: Period, names: list[str], where: pl.Expr) -> pl.DataFrame:
        return work.read(table, period, names, where=where)

    hourly = pl.col("rule_table").is_in(["site_baselines", "host_hours"])
    parts = work.read("finding_parts", work.period.widened(_AROUND_A_START, _AROUND_A_START), where=~hourly)
    begun = (
        with_finding_start(parts)
        .with_columns(pl.col("last_seen_at").max().over("finding"))
        .filter(pl.col("time") == pl.col("started_at"), derived.during(work.period))
    )
    work.replace("culprits", culprits.culprits(begun, work.site.rules, read))
