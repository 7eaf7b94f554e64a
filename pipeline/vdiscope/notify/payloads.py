"""What each service is sent. Text goes only where it is shown as it is, so no name becomes a link or a mention."""

import json
from collections.abc import Callable
from html import escape
from typing import Any

from vdiscope.notify.outbox import Event

Payload = dict[str, Any]
# Teams takes 28 KB, of which the card's own structure needs some.
_TEAMS_BYTES = 20_000
_SLACK_BLOCKS, _SLACK_SECTION = 50, 3000
_PAGERDUTY_SUMMARY, _PAGERDUTY_BYTES = 1024, 100_000
_CUT = "…"


def teams(event: Event) -> Payload:
    """A TextBlock would read its text as Markdown. A TextRun does not."""

    def paragraph(text: str, **style: str) -> Payload:
        return {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text, **style}]}

    color = {"critical": "Attention", "warning": "Warning"}[event.severity]
    title = paragraph(event.title, weight="Bolder", color="Good" if event.reason == "resolved" else color)
    lines = _first(event.lines, _TEAMS_BYTES, lambda line: len(json.dumps(paragraph(line))))
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.4",
        "msteams": {"width": "Full"},
        "body": [title, *map(paragraph, lines)],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}


def slack(event: Event) -> Payload:
    sections: list[str] = []
    for line in (escape(each, quote=False) for each in [event.title, *event.lines]):
        if len(sections) > 1 and len(sections[-1]) + len(line) < _SLACK_SECTION:
            sections[-1] += f"\n{line}"
        else:
            sections.append(line[:_SLACK_SECTION])
    blocks = [
        {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}
        for text in _first(sections, _SLACK_BLOCKS - 1, lambda _: 1)
    ]
    return {"text": sections[0], "mrkdwn": False, "blocks": blocks}


def pagerduty(event: Event, routing_key: str) -> Payload:
    keys: Payload = {"routing_key": routing_key, "dedup_key": event.key}
    if event.reason == "resolved":
        return keys | {"event_action": "resolve"}
    details = _first(event.lines, _PAGERDUTY_BYTES, lambda line: len(json.dumps(line)))
    return keys | {
        "event_action": "trigger",
        "client": "vdiscope",
        "payload": {
            "summary": event.title[:_PAGERDUTY_SUMMARY],
            "source": event.source,
            "severity": event.severity,
            "timestamp": event.time.isoformat(),
            "custom_details": {"details": "\n".join(details)},
        },
    }


def webhook(event: Event) -> Payload:
    return event.model_dump(mode="json", exclude={"lines"}) | {"text": "\n".join(event.lines)}


def _first(lines: list[str], room: int, size: Callable[[str], int]) -> list[str]:
    """As many as fit, and a mark if some do not."""
    for count, line in enumerate(lines):
        if (room := room - size(line)) < 0:
            return [*lines[:count], _CUT]
    return lines
