"""The `[smtp]` and `[reports.NAME]` tables of `vdiscope.toml`."""

import re
from datetime import UTC, datetime
from email.utils import parseaddr
from pathlib import Path
from typing import Annotated, Literal

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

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


def cron_schedule(expression: str) -> str:
    try:
        if len(expression.split()) != 5:
            raise CronSimError("it needs five fields: minute, hour, day, month and day of the week")
        next(CronSim(expression, datetime.now(UTC)))
    except (CronSimError, StopIteration) as error:
        raise ValueError(f'"{expression}" is not a schedule: {str(error) or "it never comes"}') from None
    return expression


def as_list(given: object) -> object:
    return [given] if isinstance(given, str) else given


Addresses = Annotated[
    list[Annotated[str, AfterValidator(_address)]], BeforeValidator(as_list), Field(min_length=1)
]


class OAuth(Model):
    """An app registration in Microsoft Entra ID that logs in with a client secret."""

    tenant: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9.-]*$")
    client_id: str = Field(min_length=1)
    secret_file: Path | None = None
    authority: str = Field(default="https://login.microsoftonline.com", pattern=r"^https://[\w.:-]+/?$")
    scope: str = "https://outlook.office365.com/.default"


class Smtp(Model):
    """A relative path starts at the data folder."""

    host: str = Field(pattern=r"^[A-Za-z0-9:_-]{1,63}(\.[A-Za-z0-9:_-]{1,63})*\.?$")
    port: int | None = Field(default=None, ge=1, le=65535)
    security: Literal["starttls", "tls", "none"] = "starttls"
    sender: Annotated[str, AfterValidator(_sender)]
    username: str | None = None
    password_file: Path | None = None
    ca_file: Path | None = None
    oauth: OAuth | None = None

    @property
    def port_number(self) -> int:
        return self.port or {"starttls": 587, "tls": 465, "none": 25}[self.security]

    @model_validator(mode="after")
    def _login_is_sound(self) -> "Smtp":
        if self.oauth and self.password_file:
            raise ValueError("a login takes either password_file or [smtp.oauth]")
        if (self.username or self.oauth) and self.security == "none":
            raise ValueError('with security = "none" the password would cross the network unencrypted')
        if self.password_file and not self.username:
            raise ValueError("password_file needs a username")
        return self


class MailedReport(Model):
    kind: Literal["health", "capacity", "analysis", "incident"]
    cron: Annotated[str, AfterValidator(cron_schedule)] | None = None
    # The site's, unless given.
    timezone: Annotated[str, AfterValidator(lambda name: time_zone(name).key)] | None = None
    to: Addresses

    @model_validator(mode="after")
    def _incidents_have_no_schedule(self) -> "MailedReport":
        if self.kind == "incident" and self.cron:
            raise ValueError('kind = "incident" is mailed at once, and takes no cron')
        return self
