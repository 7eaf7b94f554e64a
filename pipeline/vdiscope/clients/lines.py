"""Names in line protocol. influxdb-client's `Point` changes a name that ends in a backslash, so it is not used."""

from collections.abc import Mapping

_ESCAPES = str.maketrans({",": "\\,", " ": "\\ ", "=": "\\="})


def escaped(name: str) -> str:
    """The server drops a NUL after a last backslash, which would otherwise escape the separator."""
    return name.translate(_ESCAPES) + ("\0" if name.rstrip("\0").endswith("\\") else "")


def series_key(measurement: str, tags: Mapping[str, str | None]) -> str:
    return ",".join([measurement, *(f"{name}={escaped(value)}" for name, value in tags.items() if value)])
