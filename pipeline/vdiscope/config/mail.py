"""The `[smtp]` and `[reports.NAME]` tables of `vdiscope.toml`."""

import re
from datetime import UTC, datetime
from email.utils import parseaddr
from pathlib import Path
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from vdiscope.config.tomlfile import Model
from vdiscope.periods import time_zone

_ADDRESS = re.compile(r"[\w.!#$%&'*+/=?^`{|}~-]+@[\w.-]+", re.ASCII)


def _address(text: str) -> str:
    if not _ADDRESS.fullmatch(text):
        raise ValueError(f"{text!r} is not one address such as ops@example.com")
    return text


def _sender(text: str) -> str:
    _address((text.isprintable() and parseaddr(text)[1]) or text)
    return text


def _cron(expression: str) -> str:
    try:
        if len(expression.split()) != 5:
            raise CronSimError("it needs five fields: minute, hour, day, month and day of the week")
        next(CronSim(expression, datetime.now(UTC)))
    except (CronSimError, StopIteration) as error:
        raise ValueError(f'"{expression}" is not a schedule: {str(error) or "it never comes"}') from None
    return expression


class Smtp(Model):
    """A relative path starts at the data folder."""

    host: str = Field(pattern=r"^[A-Za-z0-9:_-]{1,63}(\.[A-Za-z0-9:_-]{1,63})*\.?$")
    port: int | None = Field(default=None, ge=1, le=65535)
    security: Literal["starttls", "tls", "none"] = "starttls"
    sender: Annotated[str, AfterValidator(_sender)]
    username: str | None = None
    password_file: Path | None = None
    ca_file: Path | None = None

    @property
    def port_number(self) -> int:
        return self.port or {"starttls": 587, "tls": 465, "none": 25}[self.security]

    @model_validator(mode="after")
    def _login_is_sound(self) -> "Smtp":
        if self.username and self.security == "none":
            raise ValueError('with security = "none" the password would cross the network unencrypted')
        if self.password_file and not self.username:
            raise ValueError("password_file needs a username")
        return self


class MailedReport(Model):
    kind: Literal["health", "capacity", "analysis", "incident"]
    cron: Annotated[str, AfterValidator(_cron)] | None = None
    timezone: Annotated[str, AfterValidator(lambda name: time_zone(name).key)] = "UTC"
    to: Annotated[
        list[Annotated[str, AfterValidator(_address)]],
        BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
        Field(min_length=1),
    ]

    @property
    def zone(self) -> ZoneInfo:
        return time_zone(self.timezone)

    @model_validator(mode="after")
    def _incidents_have_no_schedule(self) -> "MailedReport":
        if self.kind == "incident" and self.cron:
            raise ValueError('kind = "incident" is mailed at once, and takes no cron')
        return self


class MailSettings(Model):
    smtp: Smtp | None = None
    reports: dict[str, MailedReport] = {}

    @property
    def sends_mail(self) -> bool:
        """Whether `serve` has anything to send. A report with no cron is only sent by hand."""
        return any(report.cron or report.kind == "incident" for report in self.reports.values())

    @field_validator("reports")
    @classmethod
    def _need_a_server(
        cls, reports: dict[str, MailedReport], info: ValidationInfo
    ) -> dict[str, MailedReport]:
        if reports and "smtp" in info.data and info.data["smtp"] is None:
            raise ValueError("mailing a report needs an [smtp] table, with host and sender")
        return reports
