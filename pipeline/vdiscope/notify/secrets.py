"""Secrets are read when they are used. They are never in the settings, the outbox or the log."""

import os
from collections.abc import Iterable
from pathlib import Path

import requests

from vdiscope.config.folder import DataFolder
from vdiscope.config.text import read_text


def read_secret(folder: DataFolder, variable: str, file: Path | None) -> str:
    """From the environment, else from the file, else empty."""
    return os.environ.get(variable) or (read_text(folder.root / file).rstrip("\r\n") if file else "")


def without(secrets: Iterable[str], answer: str) -> str:
    """A service's answer as one short line. It may quote the request."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        answer = answer.replace(secret, "…")
    return " ".join("".join(each if each.isprintable() else " " for each in answer).split())[:300]


def connection_failure(error: Exception) -> str:
    """The library's own message holds the whole address, which is a webhook's secret."""
    causes: dict[type[Exception], str] = {
        requests.exceptions.SSLError: "TLS failed. If a private authority signed its certificate, set ca_file",
        requests.exceptions.ProxyError: "the proxy refused, or cannot be reached",
        requests.Timeout: "it did not answer in time",
        requests.ConnectionError: "the connection failed",
    }
    return next((words for kind, words in causes.items() if isinstance(error, kind)), type(error).__name__)
