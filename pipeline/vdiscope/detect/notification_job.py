"""The tables `alerts` and `notifications`, and the job that makes them."""

import logging
from dataclasses import fields
from datetime import datetime

import polars as pl

from vdiscope.detect.alerts import Alert, alerts_of
from vdiscope.detect.notifications import WEEK, Notification, decide, reminders
from vdiscope.detect.recurrence import MEMORY
from vdiscope.errors import VdiscopeError
from vdiscope.periods import ALL_TIME, DAY, MICROSECOND, Period
from vdiscope.store.declaration import Job, Output, Reach, Work, columns
from vdiscope.store.derived import schema_of
from vdiscope.store.mutes import Mute, load_mutes

log = logging.getLogger(__name__)

_ALERTS = Output(
    "alerts",
    columns(
        times="time started_at last_seen_at over_at incident_until",
        texts="incident_id thread_id state severity rule title resource host pool instance parent_host",
        counts="rank machines",
        flags="felt has_users cleared",
    ),
)
_NOTIFICATIONS = Output(
    "notifications",
    columns(
        times="time incident_until",
        texts="incident_id thread_id reason severity rule host pool instance summary",
        counts="rank machines",
        flags="wanted",
    ),
)
_FIELDS = [each.name for each in fields(Alert) if each.name in _ALERTS.columns]


def _notify(work: Work) -> None:
    """Decides anew for the incidents that reach into recent time. Of older ones, only the results are read."""
    config, marks, mutes = work.site.config, work.watermarks, _mutes(work)
    newest = marks.get("newest", work.period.end)
    cut = min(work.period.start, marks.get("notified_until", newest), newest, *_unsettled(work)) - DAY
    recent = pl.col("incident_until") >= cut
    findings = work.read("findings", ALL_TIME, where=recent)
    start = min([cut - WEEK, *findings["time"].bottom_k(1)])
    parts = work.read(
        "finding_parts", Period(start, ALL_TIME.end), where=pl.col("critical_since").is_not_null()
    )
    remembered = ~recent & (pl.col("last_seen_at") >= start - MEMORY) & pl.col("thread_id").is_not_null()
    earlier = work.read("alerts", Period(ALL_TIME.start, cut + DAY), _FIELDS, where=remembered)
    settled = [Alert(*row) for row in earlier.iter_rows()]

    alerts, notifications = decide(
        alerts_of(findings, parts, work.site.rules), settled, mutes, warnings=config.notifies_warnings
    )
    weeks = Period(cut, newest + MICROSECOND)
    notifications += reminders([*settled, *alerts], weeks, mutes, config.zone)

    until = dict(findings.select("incident_id", "incident_until").iter_rows())
    work.replace(
        "notifications", _rows(notifications, until, config.notifies_warnings), ALL_TIME, only=recent
    )
    work.replace("alerts", _alert_rows(alerts, until), ALL_TIME, only=recent)
    marks["notified_until"] = newest


def _unsettled(work: Work) -> list[datetime]:
    """How far back incidents can differ without new data of their own: they last, or were grouped anew."""
    key = ["incident_id", "incident_until"]
    known, current = work.read("alerts", ALL_TIME, [*key, "over_at"]), work.read("incidents", ALL_TIME, key)
    changed = [
        known.filter(pl.col("over_at").is_null()),
        known.join(current, on=key, how="anti"),
        current.join(known, on=key, how="anti"),
    ]
    return [time for each in changed for time in each["incident_until"].bottom_k(1)]


def _mutes(work: Work) -> list[Mute]:
    """Too many notifications are better than none, and than no findings."""
    try:
        return load_mutes(work.samples.folder)
    except VdiscopeError as error:
        log.error("Nothing is muted: %s", error)
        return []


def _alert_rows(alerts: list[Alert], until: dict[str, datetime]) -> pl.DataFrame:
    names = [*_FIELDS, "severity"]
    rows = pl.DataFrame(
        {name: [getattr(each, name) for each in alerts] for name in names},
        schema=schema_of({name: _ALERTS.columns[name] for name in names}),
    )
    return rows.with_columns(
        incident_until=pl.Series([until[each.incident_id] for each in alerts], dtype=rows.schema["time"])
    )


def _rows(notifications: list[Notification], until: dict[str, datetime], warnings: bool) -> pl.DataFrame:
    of_the_lead = ("incident_id", "severity", "rule", "host", "pool", "instance", "rank")
    return pl.DataFrame(
        [
            {name: getattr(each.lead, name) for name in of_the_lead}
            | {name: getattr(each, name) for name in ("time", "reason", "thread_id", "summary", "machines")}
            | {
                "incident_until": each.time if each.reason == "reminder" else until[each.lead.incident_id],
                "wanted": warnings or each.lead.severity == "critical",
            }
            for each in notifications
        ],
        schema=schema_of(_NOTIFICATIONS.columns),
    )


NOTIFICATIONS = Job(
    "notifications",
    _notify,
    [_ALERTS, _NOTIFICATIONS],
    dict.fromkeys(["findings", "incidents", "finding_parts"], Reach()),
    by_day=False,
    on_silence=True,
)
