"""One name for a machine or an account, however its sources spell it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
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


def qualified(spellings: Iterable[str]) -> set[str]:
    """The full names of those that have a domain."""
    return {full_name(name) for name in spellings if full_name(name) != short_name(name)}


def clashing(qualified_names: Iterable[str]) -> frozenset[str]:
    """The names that share their short name with one in another domain."""
    by_short_name = defaultdict(set)
    for name in qualified_names:
        by_short_name[short_name(name)].add(name)
    return frozenset(name for names in by_short_name.values() if len(names) > 1 for name in names)


@dataclass(frozen=True)
class Naming:
    keep_domains: bool = False
    clashes: frozenset[str] = frozenset()

    def machine(self, spelling: str) -> str:
        name = full_name(spelling)
        return name if self.keep_domains or name in self.clashes else short_name(name)


# Told how machines are spelled in the data, it says how to name them.
NamingFor = Callable[[Iterable[str]], Naming]
