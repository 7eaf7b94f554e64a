"""The tables of findings and incidents, and the job that makes each."""

from datetime import datetime, timedelta
from functools import partial

import polars as pl

from vdiscope.definitions.site import Site
from vdiscope.detect import rules, silence, site_baselines
from vdiscope.detect.findings import findings
from vdiscope.detect.incidents import FINDING_KEY, group_findings, start_of_lasting
from vdiscope.detect.rule_inputs import check_rules, read_inputs, readings_for
from vdiscope.periods import ALL_TIME, DAY, HOUR, MINUTE, Period, cutoff, floor, now
from vdiscope.store import derived
from vdiscope.store.declaration import NO_TIME, Job, Output, Reach, TablesByName, Work, columns
from vdiscope.store.table import Table

# Longer than any rule's reach, and than a silence.
_FINDINGS_LOOK_BACK = timedelta(days=32)
_REFERENCE = site_baselines.REFERENCE + DAY
_SUBJECT = "rule kind resource title severity host instance role pool parent_host"


def _with_its_reference(tables: TablesByName, edge: datetime) -> datetime:
    return edge - _REFERENCE


def _with_its_incident(tables: TablesByName, edge: datetime) -> datetime:
    return floor(start_of_lasting(tables["incidents"], edge) - MINUTE, DAY)


_POOL_HOURS = Output(
    "pool_hours",
    columns(times="time", texts="pool role metric", counts="hosts", numbers="users users_per_host per_host"),
    _with_its_reference,
)
_SITE_BASELINES = Output(
    "site_baselines",
    columns(times="time", texts="pool role metric", counts="reference_hours", numbers="users value expected"),
    _with_its_reference,
)
# Where a live feed from a machine stops or resumes.
_CONTACTS = Output(
    "contacts",
    columns(
        times="time",
        texts="host feed role pool parent_host",
        numbers="users threshold",
        flags="stops harmless",
    ),
    _with_its_incident,
)
# A finding's stretch within one hour, so that a window can be recomputed alone.
_FINDING_PARTS = Output(
    "finding_parts",
    columns(
        times="time last_seen_at found_at critical_since critical_until",
        texts=f"{_SUBJECT} rule_table",
        numbers="peak threshold expected users_affected",
        counts="sign",
        flags="cleared",
    ),
    _with_its_incident,
)
_FINDINGS = Output(
    "findings",
    columns(
        times="time ended_at last_seen_at incident_until found_at critical_since",
        texts=f"{_SUBJECT} incident_id",
        numbers="peak threshold users_affected",
    ),
)
_INCIDENTS = Output(
    "incidents",
    columns(
        times="time ended_at last_seen_at incident_until critical_since critical_until",
        texts="incident_id rule kind resource severity latest_severity host pool summary",
        numbers="users_affected",
        counts="hosts findings",
    ),
)


def detect_jobs(site: Site) -> list[Job]:
    margin = _margin(site)
    return [
        Job("pool_hours", _pool_hours, [_POOL_HOURS], {"host_hours": Reach()}, HOUR),
        Job(
            "site_baselines",
            _site_baselines,
            [_SITE_BASELINES],
            {"pool_hours": Reach(after=_REFERENCE)},
            HOUR,
        ),
        *(
            Job(
                f"rules on {table}",
                partial(_apply_rules, table),
                [_FINDING_PARTS],
                {table: _reach(site, table)},
                HOUR,
            )
            for table in rules.PACES
        ),
        Job("contacts", _contacts, [_CONTACTS], {"host_minutes": Reach(margin, margin)}),
        Job(
            "incidents",
            _incidents,
            [_FINDINGS, _INCIDENTS],
            {"finding_parts": Reach(), "contacts": Reach()},
            by_day=False,
            on_silence=True,
        ),
    ]


def check_rules_of(tables: TablesByName, site: Site) -> None:
    check_rules(tables, site, Period(ALL_TIME.start, ALL_TIME.start))


def _pool_hours(work: Work) -> None:
    work.replace("pool_hours", site_baselines.pool_hours(work.read("host_hours")))


def _site_baselines(work: Work) -> None:
    pools = work.read("pool_hours", work.period.widened(_REFERENCE, NO_TIME))
    work.replace("site_baselines", site_baselines.site_baselines(pools, work.period))


def _reach(site: Site, table: str) -> Reach:
    """A verdict that looks back is changed by an earlier reading, and so the other way round."""
    chosen = [rules.reach(rule) for rule in site.rules.values() if rule.table == table]
    back, ahead = (max([NO_TIME, *(each[side] for each in chosen)]) for side in (0, 1))
    return Reach(before=ahead, after=back)


def _apply_rules(table: str, work: Work) -> None:
    chosen = [rule for rule in work.site.rules.values() if rule.table == table]
    reach, shape, parts = work.job.inputs[table], work.tables["finding_parts"].columns, []
    read = work.period.widened(reach.after, reach.before)
    # The other tables are small, and have rules that judge a pool.
    for machines in work.shares(table, read) if table.endswith("_minutes") else [True]:
        inputs = read_inputs(table, chosen, work.tables, work.site, read, machines)
        parts += [
            derived.conformed(rules.finding_parts(rule, readings_for(rule, inputs)), shape)
            for rule in (chosen if inputs.height else [])
        ]
    rows = pl.concat(parts) if parts else pl.DataFrame()
    work.replace("finding_parts", rows, only=pl.col("rule_table") == table)


def _margin(site: Site) -> timedelta:
    return silence.allowed_gap(site.silence) + 5 * MINUTE


def _contacts(work: Work) -> None:
    margin = _margin(work.site)
    minutes = work.read("host_minutes", work.period.widened(margin, margin), silence.CONTACT_COLUMNS)
    work.replace("contacts", silence.contacts(minutes, work.site.silence))


def _incidents(work: Work) -> None:
    """Regroups the incidents that reach into recent time. Older ones cannot have changed."""
    tables, marks, silent_until = work.tables, work.watermarks, work.silent_until
    is_live = pl.col("live_agent") | pl.col("live_vsphere")
    newest_live = _newest(tables["host_minutes"], is_live) if tables["contacts"].files() else None
    newest = max(
        filter(None, (_newest(tables["host_minutes"]), _newest(tables["timings"]), silent_until)),
        default=None,
    )
    # What the newest data was when findings were last judged as lasting or ended counts too.
    starts = (work.period.start, newest_live, newest, marks.get("newest_live"), marks.get("newest"))
    expired = cutoff(work.site.config.retention.derived_days)
    cut = max(min(filter(None, starts)) - _FINDINGS_LOOK_BACK, expired)
    reaches = pl.col("incident_until") >= cut
    period = Period(start_of_lasting(tables["incidents"], cut), ALL_TIME.end)
    parts = work.read("finding_parts", period)
    if newest_live:
        edges = work.read("contacts", period.widened(MINUTE, NO_TIME))
        silent = silence.silences(edges, work.site.silence, silent_until or newest_live)
        parts = pl.concat([parts, derived.conformed(silent, tables["finding_parts"].columns)])
    # Of those that ended before `cut`, the others are settled, and `period` may have cut off their start.
    members = work.read("findings", Period(period.start, cut), FINDING_KEY, where=reaches)
    found = findings(parts, newest or now())
    recent = pl.col("last_seen_at") >= cut
    earlier = found.filter(~recent).join(members, on=FINDING_KEY, how="semi", nulls_equal=True)
    grouped = group_findings(pl.concat([earlier, found.filter(recent)]), work.site.rules)
    # Incidents go last, since they say where the next run has to start reading.
    for name, rows in zip(("findings", "incidents"), grouped, strict=True):
        work.replace(
            name, derived.conformed(rows, tables[name].columns).filter(reaches), period, only=reaches
        )
    if newest:
        marks["newest"] = newest
    if newest_live and newest_live != marks.get("newest_live"):
        marks["newest_live"], marks["newest_live_seen_at"] = newest_live, now()


def _newest(table: Table, where: pl.Expr | bool = True) -> datetime | None:
    """The end of the last minute with a row. An agent whose clock is ahead does not move it past the present."""
    past = Period(ALL_TIME.start, now() + MINUTE)
    for file in reversed(table.files_in(past)):
        times = derived.read(table, file.period.within([past])[0], ["time"], where=where)["time"]
        if isinstance(last := times.max(), datetime):
            return floor(last, MINUTE) + MINUTE
    return None
