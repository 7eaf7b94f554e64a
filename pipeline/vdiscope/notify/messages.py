"""Puts a report into the form that a channel takes."""

from datetime import datetime, tzinfo

from vdiscope.config.settings import Config
from vdiscope.notify.delivery import addresses_of
from vdiscope.notify.outbox import Event, Mail, Queued
from vdiscope.periods import time_zone
from vdiscope.reports.document import Report, one_line
from vdiscope.reports.mail import compose

_MOST_ROWS = 20


def zone_of(config: Config, name: str) -> tzinfo:
    """The clock that the messages for a report or channel show."""
    report = config.reports.get(name)
    return time_zone(report.timezone) if report and report.timezone else config.zone


def as_mail(config: Config, name: str, report: Report) -> Mail:
    assert config.smtp, "the settings allow no address without a server"
    recipients = addresses_of(config, name)
    text = compose(report, config.smtp.sender, recipients).as_bytes().decode("ascii")
    return Mail(text=text, recipients=recipients, addressed=recipients)


def lines_of(report: Report) -> list[str]:
    """For a chat: the incidents in full, and the tables that need no more room than a phone has."""
    lines = [report.verdict.detail]
    for section in report.sections:
        lines.append(section.text)
        for card in section.cards:
            lines += [card.title] * (card.title != report.verdict.headline)
            lines += [f"{label}: {fact}" for label, fact in card.facts]
            lines += [f"What to do: {card.advice}"] * bool(card.advice)
        for table in (each for each in section.tables if each.rows and not each.brief):
            lines.append(f"{section.title}:")
            for row in table.rows[:_MOST_ROWS]:
                cells = (row[name] for name in table.columns if row[name] is not None)
                lines.append("; ".join(map(report.cell_text, cells)))
            lines += [f"And {len(table.rows) - _MOST_ROWS:,} more."] * (len(table.rows) > _MOST_ROWS)
    return [one_line(line, 600) for line in lines if line]


def queued(name: str, content: Mail | Event, present: datetime) -> Queued:
    return Queued(to=name, content=content, queued_at=present, retry_at=present)
