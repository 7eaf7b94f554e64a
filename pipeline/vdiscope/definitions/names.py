"""One name for a machine or an account, however its sources spell it."""

import re
from dataclasses import dataclass
from functools import lru_cache

# The last label starts with a letter, so an IP address or a VM called "win10.2" stays whole.
QUALIFIED = re.compile(r"^([^.\s]+)(?:\.[\w*?-]+)*\.[a-z][a-z0-9-]*$")
# What to take out of CORP\anna or anna@corp.example. Polars and DuckDB read it alike.
ACCOUNT_DOMAIN = r"^.*\\|@.*$"

_remembered = lru_cache(maxsize=200_000)


@_remembered
def full_name(spelling: str) -> str:
    return spelling.strip().lower().rstrip(".")


@_remembered
def short_name(spelling: str) -> str:
    name = full_name(spelling)
    return QUALIFIED.sub(r"\1", name)


def is_nameless(spelling: str) -> bool:
    """Many ESXi hosts call themselves localhost, so that name does not tell one machine from another."""
    return short_name(spelling) == "localhost"


@dataclass(frozen=True)
class Naming:
    keep_domains: bool = False
    # Full names whose short name was another machine's first.
    namesakes: frozenset[str] = frozenset()

    def machine(self, spelling: str) -> str:
        name = full_name(spelling)
        return name if self.keep_domains or name in self.namesakes else short_name(name)
