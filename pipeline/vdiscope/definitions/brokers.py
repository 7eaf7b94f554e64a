"""What the brokers' codes mean."""

from functools import cache

from vdiscope.config.tomlfile import Model, Place, read_toml
from vdiscope.definitions.entries import PACKAGED

# Director's logons are kept apart from the agent's by their `name` and `method` in `timings`.
DIRECTOR, DIRECTOR_LOGON = "Director", "Citrix logon"


class Citrix(Model):
    phases: dict[str, str]
    failures: dict[str, str]


class Horizon(Model):
    connections: list[str]
    failures: list[str]
    states: dict[str, str]


class Codes(Model):
    citrix: Citrix
    horizon: Horizon


@cache
def broker_codes() -> Codes:
    path = PACKAGED / "brokers.toml"
    return Place(path).check(Codes, read_toml(path))
