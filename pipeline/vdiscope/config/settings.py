"""`vdiscope.toml`. Every setting has a default, so the file is optional."""

import re
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, model_validator

from vdiscope.config.brokers import Brokers
from vdiscope.config.folder import DataFolder
from vdiscope.config.notify import NotifySettings
from vdiscope.config.query import Query
from vdiscope.config.tomlfile import Model, Place, read_toml
from vdiscope.periods import time_zone


class Retention(Model):
    raw_days: int | None = Field(default=None, ge=1, le=36500)
    derived_days: int | None = Field(default=None, ge=1, le=36500)

    @model_validator(mode="after")
    def _derived_outlives_raw(self) -> "Retention":
        if self.derived_days and (self.raw_days is None or self.derived_days < self.raw_days):
            raise ValueError("derived history outlives raw: set raw_days to derived_days or less")
        return self


class Analysis(Model):
    keep_domains: bool = False
    min_users: float = Field(default=3, gt=0)


class Server(Model):
    listen: str = "127.0.0.1:8086"
    flush_seconds: float = Field(default=10, gt=0)
    job_seconds: float = Field(default=30, gt=0)
    allow_plaintext: bool = False
    hang_seconds: float = Field(default=60, ge=5)
    stale_seconds: float = Field(default=300, gt=0)
    # systemd and Compose are set to wait two minutes.
    stop_seconds: float = Field(default=100, gt=0)


class Tls(Model):
    """PEM files. A relative path starts at the data folder."""

    certificate: Path
    key: Path


def _store_url(url: str) -> str:
    found = re.fullmatch(r"(?i:s3)://([\w.-]+(/[\w=-][\w.=-]*)*)/?", url, re.ASCII)
    if not found:
        raise ValueError('write it as "s3://bucket/path", with only letters, digits and . _ - = in each name')
    return f"s3://{found[1]}"


class Config(NotifySettings):
    timezone: Annotated[str, AfterValidator(lambda name: time_zone(name).key)] = "UTC"
    store: Annotated[str, AfterValidator(_store_url)] | None = None
    tls: Tls | None = None
    brokers: Brokers = {}
    query: Query = Field(default_factory=Query)
    server: Server = Field(default_factory=Server)
    retention: Retention = Field(default_factory=Retention)
    analysis: Analysis = Field(default_factory=Analysis)

    @property
    def zone(self) -> ZoneInfo:
        """The site's own clock. Stored times and views are in UTC."""
        return time_zone(self.timezone)


def load_config(folder: DataFolder) -> Config:
    path = folder.config_file
    return Place(path).check(Config, read_toml(path) if path.exists() else {})
