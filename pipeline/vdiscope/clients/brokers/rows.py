"""A broker's rows as line protocol."""

import math
import zlib
from collections.abc import Container, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any

from vdiscope.clients.lines import escaped, series_key
from vdiscope.periods import to_micros

DESKTOP, SESSION_HOST = "desktop", "session-host"
_MILLION = 1_000_000


@dataclass(frozen=True)
class Place:
    """Where a row belongs, as far as that is known."""

    host: str | None = None
    pool: str | None = None
    role: str | None = None


NOWHERE = Place()


def host_name(dns_name: str | None, name: str | None) -> str | None:
    return dns_name or (name or "").rpartition("\\")[2] or None


@lru_cache(maxsize=20_000)
def series(measurement: str, broker: str, place: Place = NOWHERE, instance: str | None = None) -> str:
    tags = {
        "broker": broker,
        # The jobs read only samples that have a host.
        "host": place.host or broker,
        "pool": place.pool,
        "role": place.role,
        "instance": instance,
    }
    return series_key(measurement, {name: value and _on_one_line(value) for name, value in tags.items()})


def fields(row: Mapping[str, Any], left_out: Container[str] = (), prefix: str = "") -> str:
    """Objects are flattened with a dot. Nulls and lists are left out."""
    parts = []
    for name, value in row.items():
        if value is None or name in left_out or not (label := _label(prefix + name)):
            continue
        kind = type(value)
        if kind is float:
            if math.isfinite(value):
                parts.append(f"{label}={value!r}")
        elif kind is int:
            parts.append(f"{label}={value}i")
        elif kind is str:
            parts.append(label + '="' + value.replace("\\", "\\\\").replace('"', '\\"') + '"')
        elif kind is bool:
            parts.append(f"{label}={value}")
        elif kind is dict and (inner := fields(value, prefix=f"{prefix}{name}.")):
            parts.append(inner)
    return ",".join(parts)


def line(key: str, row: Mapping[str, Any], time: datetime) -> str:
    return f"{key} {fields(row)} {to_micros(time)}000"


def version_nanos(millis: int, key: int | str) -> int:
    """The timestamp of one version of a row. Below the millisecond, the key keeps rows of one moment apart."""
    return millis * _MILLION + (key if isinstance(key, int) else zlib.crc32(key.encode())) % _MILLION


@lru_cache(maxsize=4096)
def _label(name: str) -> str:
    """Empty for OData's annotations, which are not the row's own."""
    return "" if "@" in name else escaped(_on_one_line(name))


def _on_one_line(text: str) -> str:
    return text.replace("\n", " ").replace("\r", " ")
