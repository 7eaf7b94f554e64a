"""The `[brokers.NAME]` tables of `vdiscope.toml`: the Citrix sites and Horizon pods that are polled."""

import re
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from vdiscope.config.addresses import is_loopback
from vdiscope.config.tomlfile import Model

_CITRIX_CLOUD = "https://api.cloud.com"
_NEEDED = {
    "citrix": {"url", "username", "password_file"},
    "citrix-daas": {"customer_id", "client_id", "secret_file"},
    "horizon": {"url", "username", "password_file"},
}
_OPTIONAL = {"kind", "url", "ca_file", "proxy", "allow_plaintext", "interval_seconds"}


def _server(text: str) -> str:
    """The error does not repeat `text`, which may hold a password."""
    if not (
        found := re.fullmatch(r"(https?://(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::\d{1,5})?)/?", text, re.ASCII)
    ):
        raise ValueError('write it as "https://HOST" or "https://HOST:PORT", with no path and no account')
    return found[1]


def _account(text: str) -> str:
    if not (re.fullmatch(r"[^\\]+\\[^\\]+", text) and text.isprintable()):
        raise ValueError("write it as 'DOMAIN\\name', in single quotes")
    return text


class Broker(Model):
    """A relative path starts at the data folder."""

    kind: Literal["citrix", "citrix-daas", "horizon"]
    url: Annotated[str, AfterValidator(_server)] = _CITRIX_CLOUD
    username: Annotated[str, AfterValidator(_account)] = ""
    password_file: Path | None = None
    customer_id: str = Field(default="", pattern=r"^[A-Za-z0-9_-]+$")
    client_id: str = Field(default="", min_length=1)
    secret_file: Path | None = None
    ca_file: Path | None = None
    proxy: Annotated[str, AfterValidator(_server)] | None = None
    allow_plaintext: bool = False
    interval_seconds: int = Field(default=300, ge=60, le=600)

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> "Broker":
        if wrong := self.model_fields_set - _NEEDED[self.kind] - _OPTIONAL:
            raise ValueError(f'kind = "{self.kind}" takes no {min(wrong)}')
        if missing := _NEEDED[self.kind] - self.model_fields_set:
            raise ValueError(f'kind = "{self.kind}" needs {" and ".join(sorted(missing))}')
        url = urlsplit(self.url)
        stays_here = is_loopback(url.hostname or "") and not self.proxy
        if url.scheme == "http" and not (self.allow_plaintext or stays_here):
            raise ValueError(
                "over http, the login and people's names would cross the network unencrypted. "
                "Use https, or set allow_plaintext = true"
            )
        return self


def _named_plainly(brokers: dict[str, Broker]) -> dict[str, Broker]:
    """A name is also a folder's, and on Windows those ignore letter case."""
    for name in brokers:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}", name):
            raise ValueError(f"name {name!r} with only letters, digits, - and _")
    if len({name.lower() for name in brokers}) < len(brokers):
        raise ValueError("two names differ only in letter case")
    return brokers


Brokers = Annotated[dict[str, Broker], AfterValidator(_named_plainly)]
