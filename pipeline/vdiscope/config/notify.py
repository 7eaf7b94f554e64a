"""The `[channels.NAME]` and `[[routes]]` tables of `vdiscope.toml`: who is told, and how."""

import re
from collections.abc import Sequence
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from vdiscope.config.mail import Addresses, MailedReport, Smtp, as_list
from vdiscope.config.tomlfile import Model

Severity = Literal["warning", "critical"]
_DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_DAY = "|".join(_DAYS)
_CLOCK = r"(?:[01]?\d|2[0-3]):[0-5]\d|24:00"
_HOURS = re.compile(rf"(?:({_DAY})(?:-({_DAY}))?)? *(?:({_CLOCK})-({_CLOCK}))?")
_DAY_MINUTES = 24 * 60


def _weekly_spans(hours: str) -> list[tuple[int, int]]:
    """The start and length of each span, in minutes from Monday 00:00."""
    if not hours.strip() or not (found := _HOURS.fullmatch(hours.strip().lower())):
        raise ValueError(f'write "{hours}" as "mon-fri 08:00-18:00", "sat-sun" or "18:00-08:00"')
    first, last = _DAYS.index(found[1] or "mon"), _DAYS.index(found[2] or found[1] or "sun")
    start, end = (int(each[:-3]) * 60 + int(each[-2:]) for each in (found[3] or "0:00", found[4] or "0:00"))
    length = (end - start) % _DAY_MINUTES or _DAY_MINUTES
    return [((first + day) * _DAY_MINUTES + start, length) for day in range((last - first) % 7 + 1)]


def _hours(text: str) -> str:
    _weekly_spans(text)
    return text


def matches(name: str | None, patterns: Sequence[str]) -> bool:
    """A name also matches itself, whatever characters it holds."""
    return name is not None and any(
        name.lower() == each.lower() or fnmatchcase(name.lower(), each.lower()) for each in patterns
    )


class Channel(Model):
    """A relative path starts at the data folder."""

    kind: Literal["mail", "teams", "slack", "pagerduty", "webhook"]
    to: Addresses | None = None
    # Holds the address of a webhook, or PagerDuty's integration key.
    secret_file: Path | None = None
    events_url: str = Field(default="https://events.pagerduty.com/v2/enqueue", pattern="^https://")
    ca_file: Path | None = None

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> "Channel":
        known = {"mail": {"to"}, "pagerduty": {"secret_file", "ca_file", "events_url"}}
        if wrong := self.model_fields_set - {"kind"} - known.get(self.kind, {"secret_file", "ca_file"}):
            raise ValueError(f'kind = "{self.kind}" takes no {min(wrong)}')
        if self.kind == "mail" and not self.to:
            raise ValueError('kind = "mail" needs the addresses, in `to`')
        return self


class Route(Model):
    to: Annotated[list[str], BeforeValidator(as_list), Field(min_length=1)]
    pools: Annotated[list[str], BeforeValidator(as_list)] = []
    # The least that it takes.
    severity: Severity = "critical"
    hours: Annotated[list[Annotated[str, AfterValidator(_hours)]], BeforeValidator(as_list)] = []
    recoveries: bool = True

    def takes(self, severity: str, pools: list[str]) -> bool:
        return severity in (self.severity, "critical") and (
            not self.pools or any(matches(pool, self.pools) for pool in pools)
        )

    def is_open(self, local: datetime) -> bool:
        minute = local.weekday() * _DAY_MINUTES + local.hour * 60 + local.minute
        spans = [span for each in self.hours for span in _weekly_spans(each)]
        return not spans or any((minute - start) % (7 * _DAY_MINUTES) < length for start, length in spans)


class NotifySettings(Model):
    smtp: Smtp | None = None
    reports: dict[str, MailedReport] = {}
    channels: dict[str, Channel] = {}
    routes: list[Route] = []

    @property
    def all_channels(self) -> dict[str, Channel]:
        return _with_incident_mail(self.channels, self.reports)

    def routes_to(self, channel: str) -> list[Route]:
        """A channel that no route names takes all that is critical."""
        return [route for route in self.routes if channel in route.to] or [Route(to=[channel])]

    @property
    def notifies_warnings(self) -> bool:
        return any(route.severity == "warning" for route in self.routes)

    @field_validator("reports")
    @classmethod
    def _need_a_server(
        cls, reports: dict[str, MailedReport], info: ValidationInfo
    ) -> dict[str, MailedReport]:
        if reports and "smtp" in info.data and info.data["smtp"] is None:
            raise ValueError("mailing a report needs an [smtp] table, with host and sender")
        return reports

    @field_validator("channels")
    @classmethod
    def _can_be_used(cls, channels: dict[str, Channel], info: ValidationInfo) -> dict[str, Channel]:
        for name, channel in channels.items():
            if name in info.data.get("reports", {}):
                raise ValueError(f"{name} is also the name of a report")
            if channel.kind == "mail" and "smtp" in info.data and info.data["smtp"] is None:
                raise ValueError(f"{name} needs an [smtp] table, with host and sender")
        return channels

    @field_validator("routes")
    @classmethod
    def _lead_to_channels(cls, routes: list[Route], info: ValidationInfo) -> list[Route]:
        if {"channels", "reports"} <= info.data.keys():
            known = _with_incident_mail(info.data["channels"], info.data["reports"])
            if unknown := {name for route in routes for name in route.to} - known.keys():
                raise ValueError(f"there is no [channels.{min(unknown)}]")
        return routes


def _with_incident_mail(channels: dict[str, Channel], reports: dict[str, MailedReport]) -> dict[str, Channel]:
    """A report of the kind `incident` is a mail channel."""
    mailed = {name: each.to for name, each in reports.items() if each.kind == "incident"}
    return channels | {name: Channel(kind="mail", to=to) for name, to in mailed.items()}
