"""Alert rules, and their runbooks. The rules read `alerts`, so they follow the policy and hold no level."""

import re
from pathlib import Path
from typing import Any

from grafana_foundation_sdk.builders import expr, text
from grafana_foundation_sdk.models.dashboard import Dashboard, DataSourceRef
from grafana_foundation_sdk.models.text import TextMode

from .board import board
from .export import NAME
from .panels import target
from .queries import FRESH, GOING_ON

RUNBOOKS = Path(__file__).resolve().parent.parent / "docs" / "runbooks.md"
_EXPRESSIONS = "__expr__"
_ONLY_A_WARNING = (
    "a.severity = 'warning' AND r.kind = 'saturation' "
    "AND a.incident_id NOT IN (SELECT incident_id FROM lasting WHERE severity = 'critical')"
)


def runbook_entries() -> dict[str, str]:
    """The text under each heading, which is an alert's title."""
    _, *parts = re.split(r"^## (.+)\n", RUNBOOKS.read_text(encoding="utf-8"), flags=re.MULTILINE)
    return {title: entry.strip() for title, entry in zip(parts[::2], parts[1::2], strict=True)}


def runbooks() -> Dashboard:
    """In Grafana, so that an alert's link works on a network with no way out."""
    panels = [
        text.Panel()
        .title(title)
        .description("What to do when this alert fires.")
        .mode(TextMode.MARKDOWN)
        .content(entry)
        .span(24)
        .height(12)
        for title, entry in runbook_entries().items()
    ]
    return board(
        "runbooks", "Runbooks", "What to do about each alert.", panels, incidents_on=None, refresh=""
    )


def alerts() -> dict[str, Any]:
    rules = [
        _on_threads("critical", "Critical incident", "a.severity = 'critical' AND a.rule <> 'silence'"),
        _on_threads("warning", "Saturation warning", _ONLY_A_WARNING),
        _on_threads("silence", "Machines are silent", "a.rule = 'silence'"),
        _rule(
            "no-fresh-data",
            "vdiscope has no fresh data",
            f"SELECT 'critical' AS severity, (NOT {FRESH})::INTEGER AS stale",
            summary="vdiscope has no fresh data, or does not answer. No other alert can fire.",
            dashboard="health",
        )
        | {"for": "5m", "noDataState": "Alerting", "execErrState": "Alerting"},
    ]
    group = {"orgId": 1, "name": NAME, "folder": NAME, "interval": "1m", "rules": rules}
    return {"apiVersion": 1, "groups": [group]}


def _on_threads(uid: str, title: str, where: str) -> dict[str, Any]:
    # Each text is a label, and a changed label is a new alert. So they are those of the thread's first message.
    sql = f"""WITH with_eased AS (
    FROM alerts UNION ALL
    SELECT * REPLACE ('warning' AS severity, NULL AS over_at) FROM alerts e
    WHERE severity = 'critical' AND over_at IS NOT NULL AND EXISTS (
        FROM findings f WHERE f.ended_at IS NULL AND f.incident_id = e.incident_id AND f.rule = e.rule
            AND f.host IS NOT DISTINCT FROM e.host AND f.instance IS NOT DISTINCT FROM e.instance)
), lasting AS (
    SELECT thread_id, incident_id, severity, count(*) AS findings FROM with_eased
    WHERE state = 'notified' AND over_at IS NULL AND incident_id IN (SELECT incident_id FROM incidents WHERE {GOING_ON})
    GROUP BY ALL
), a AS (
    FROM with_eased WHERE thread_id IN (SELECT thread_id FROM lasting)
    QUALIFY row_number() OVER (PARTITION BY thread_id, severity ORDER BY time, rule, host, pool, instance) = 1
)
SELECT a.incident_id AS incident, a.severity, a.title AS problem, a.thread_id AS thread,
    concat_ws(' on ', coalesce(a.host, a.pool), a.parent_host) AS place, coalesce(r.advice, '') AS next_step, findings
FROM a JOIN lasting USING (thread_id, severity) LEFT JOIN rules r ON r.rule = a.rule
WHERE {where}"""
    summary = "{{ .Labels.problem }}, first at {{ .Labels.place }} (findings: {{ .Values.A }}). {{ .Labels.next_step }}"
    # The rule files have already waited, and a query that fails is reported once, by the last alert.
    return _rule(uid, title, sql, summary=summary, dashboard="fleet") | {
        "for": "0s",
        "noDataState": "OK",
        "execErrState": "KeepLast",
    }


def _rule(uid: str, title: str, sql: str, *, summary: str, dashboard: str) -> dict[str, Any]:
    """Fires for each row whose one number is above 0."""
    above_zero = expr.ExprTypeThresholdConditionsEvaluator().type("gt").params([0])
    threshold = (
        expr.TypeThreshold()
        .ref_id("B")
        .datasource(DataSourceRef(_EXPRESSIONS, _EXPRESSIONS))
        .expression("A")
        .conditions([expr.ExprTypeThresholdConditions().evaluator(above_zero)])
    )
    entry = list(runbook_entries()).index(title) + 1
    dashboards = "{{ externalURL }}d/" + NAME
    return {
        "uid": f"{NAME}-{uid}",
        "title": title,
        "condition": "B",
        "data": [
            {
                "refId": "A",
                "datasourceUid": NAME,
                "relativeTimeRange": {"from": 600, "to": 0},
                "model": target(sql),
            },
            {
                "refId": "B",
                "datasourceUid": _EXPRESSIONS,
                "relativeTimeRange": {"from": 0, "to": 0},
                "model": threshold.build(),
            },
        ],
        "annotations": {
            "summary": summary,
            "description": f"{dashboards}-{dashboard}",
            "runbook_url": f"{dashboards}-runbooks?viewPanel={entry}",
        },
    }
