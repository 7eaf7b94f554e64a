"""What belongs to the person or machine that is to be forgotten. Tables are judged by their columns' names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Protocol

import polars as pl

from vdiscope.definitions.names import ACCOUNT_DOMAIN, full_name
from vdiscope.definitions.site import Site
from vdiscope.engine.tables import Tables
from vdiscope.errors import VdiscopeError
from vdiscope.model.expressions import is_measurement, tag
from vdiscope.model.sample_owners import listed_vms, on_hypervisor, senders, stored_estate
from vdiscope.model.timings import EVENTS
from vdiscope.periods import HOUR, Period
from vdiscope.store.derived import during

FORGOTTEN = "(forgotten)"
# So "anna" is no part of "anna.berg", "anna-pc" or "joanna". A full stop may end a sentence, though.
_START = r"(^|[^\w.$-])"
_ACCOUNT_KEY = "(user|account|owner|principal)"


class Subject(Protocol):
    @property
    def period(self) -> Period: ...

    @property
    def sought(self) -> str:
        """Text in lower case that each of its samples has in `instance`, `tags` or `text`. It may be empty."""

    def owns(self, labels: pl.DataFrame, period: Period) -> pl.Series:
        """Which of these labels of `samples` are its own. Where there is `text`, that means the whole line."""

    def is_mentioned(self, labels: pl.DataFrame) -> pl.Series:
        """Where its name stands in some other way."""

    def rows(self, texts: Sequence[str], cadence: timedelta, frozen_before: datetime) -> pl.Expr:
        """Its rows of a derived table with these text columns, in which a row stands for `cadence`."""

    def redacted(self, texts: Sequence[str]) -> dict[str, pl.Expr]:
        """What becomes of these columns in the rows that stay."""


@dataclass(frozen=True)
class Person:
    """Without a domain, `name` is that account in any domain. An account that was sent without one always counts."""

    name: str
    period: Period
    every_mention: bool = False

    def __post_init__(self) -> None:
        if not re.search(r"\w", self.sought) or re.search(r'["\\/*?\x00-\x1f]', self.sought):
            raise VdiscopeError(
                f'"{self.name}" is not an account. Write it as anna, CORP\\anna or anna@corp.example.'
            )

    @property
    def sought(self) -> str:
        return re.sub(ACCOUNT_DOMAIN, "", self.name).strip().lower()

    def owns(self, labels: pl.DataFrame, period: Period) -> pl.Series:
        name, instance, tags, text = self._name, pl.col("instance"), pl.col("tags"), pl.col("text")
        # Not the folder of that name in any path, such as C:\Program Files\Citrix for an account called citrix.
        down_level = rf"""(^|[\s"'(=,;]){self._prefix}{name}($|["'),;\s]|\.$|\.\s)"""
        principal = rf"{_START}{name}{self._suffix}($|[^\w-])"
        profile = rf"[\\/]users[\\/]+{name}(\.{self._domain})?($|[\\/\"])"
        anywhere = f"{down_level}|{principal}|{profile}"
        is_event = is_measurement(EVENTS)
        owned = pl.any_horizontal(
            _has(instance, rf"{anywhere}|\({name}\)(#\d+)?$"),
            _has(tags, rf'{anywhere}|"[^"]*{_ACCOUNT_KEY}[^"]*":"{name}"'),
            _has(text, anywhere),
            _has(pl.col("counter"), _ACCOUNT_KEY) & _has(text, f"^{name}$"),
            is_event & _has(text, rf"(^|[^\w.$\\-]){name}($|[^\w.$@-]|\.$|\.\s)"),
        )
        found = labels.select(owned).to_series()
        return found | self.is_mentioned(labels) if self.every_mention else found

    def is_mentioned(self, labels: pl.DataFrame) -> pl.Series:
        texts = pl.col("instance", "tags", "text")
        return labels.select(pl.any_horizontal(_has(texts, _loosely(self.sought)))).to_series()

    def rows(self, texts: Sequence[str], cadence: timedelta, frozen_before: datetime) -> pl.Expr:
        own = [_has(pl.col(name), f"^{self._account}$") for name in ("user_name", "person") if name in texts]
        if "instance" in texts:
            own.append(_has(pl.col("instance"), rf"^{self._account}$|\({self._account}\)"))
        return pl.any_horizontal(False, *own) & during(self.period)

    def redacted(self, texts: Sequence[str]) -> dict[str, pl.Expr]:
        def without_name(column: str) -> pl.Expr:
            text = pl.col(column)
            # One word alone may be a program or a state that is called the same.
            may_name = column.endswith(("user_name", "culprit")) | text.str.contains(r"[\s\\@]")
            pattern = rf"(?i)(?<start>^|[^\w.$\\-]){self._account}(?<end>$|[^\w.$@-]|\.$|\.\s)"
            # Twice, since two mentions in a row share the character between them.
            replaced = text.str.replace_all(pattern, f"${{start}}{FORGOTTEN}${{end}}")
            replaced = replaced.str.replace_all(pattern, f"${{start}}{FORGOTTEN}${{end}}")
            return pl.when(may_name).then(replaced).otherwise(text)

        return {name: without_name(name) for name in texts if not name.endswith(("host", "pool"))}

    @property
    def _name(self) -> str:
        return pl.escape_regex(self.sought)

    @property
    def _domain(self) -> str:
        """CORP and corp.example are one."""
        given = self.name.rpartition("\\")[0] or self.name.partition("@")[2]
        return pl.escape_regex(given.strip().partition(".")[0]) if given else r"[\w-]+"

    @property
    def _prefix(self) -> str:
        # JSON doubles the backslash.
        return rf"{self._domain}(\.[\w-]+)*\\{{1,2}}"

    @property
    def _suffix(self) -> str:
        return rf"@{self._domain}(\.[\w-]+)*"

    @property
    def _account(self) -> str:
        return f"({self._prefix})?{self._name}({self._suffix})?"


@dataclass(frozen=True)
class Machine:
    """`host` is its name in the views."""

    host: str
    period: Period
    tables: Tables
    site: Site
    every_mention: bool = False
    sought = ""

    def owns(self, labels: pl.DataFrame, period: Period) -> pl.Series:
        estate = stored_estate(self.tables, self.site, period)
        forwarded = labels.select(pl.when(is_measurement(EVENTS)).then(tag("Computer"))).to_series()
        machines = [
            senders(labels, estate),
            listed_vms(labels, estate, self.site.catalog),
            estate.hosts(forwarded),
        ]
        owned = [pl.lit(each).eq_missing(self.host) for each in machines]
        # A hypervisor also lists its VMs in objects that the catalog does not read, as in Vcpu(7:NAME:9:vmx).
        lists_vms = is_measurement("esxtop") | _has(pl.col("object"), "^hyper-v ")
        for name, vm_id in (
            estate.names.filter(host=self.host).drop_nulls().select("name", "vm_id").iter_rows()
        ):
            is_part = _has(pl.col("instance"), f"(^|:){pl.escape_regex(name)}(:|$)")
            owned.append(lists_vms & is_part & pl.lit(on_hypervisor(labels["host"])).eq_missing(vm_id))
        found = labels.select(pl.any_horizontal(owned)).to_series()
        return found | self.is_mentioned(labels) if self.every_mention else found

    def is_mentioned(self, labels: pl.DataFrame) -> pl.Series:
        return labels.select(_has(pl.col("instance"), _loosely(self.host))).to_series()

    def rows(self, texts: Sequence[str], cadence: timedelta, frozen_before: datetime) -> pl.Expr:
        time, period = pl.col("time"), self.period
        inside = (time >= period.start) & (time + cadence <= period.end)
        # An hour at the period's edge is worked out again, unless its samples are gone.
        at_an_edge = (
            (time + cadence > period.start) & (time < min(period.end, frozen_before)) & (cadence <= HOUR)
        )
        own = [pl.col(name).eq_missing(self.host) for name in ("host", "session_host") if name in texts]
        return pl.any_horizontal(False, *own) & (inside | at_an_edge)

    def redacted(self, texts: Sequence[str]) -> dict[str, pl.Expr]:
        return {}


def machine_called(
    name: str, period: Period, tables: Tables, site: Site, every_mention: bool = False
) -> Machine:
    """`name` is as the views have it, or else any name that the machine itself sends."""
    estate = stored_estate(tables, site, period)
    host = full_name(name) if full_name(name) in estate.names["host"] else estate.hosts(pl.Series([name]))[0]
    return Machine(host, period, tables, site, every_mention)


def _loosely(name: str) -> str:
    """As in Profile_anna.vhdx."""
    return rf"(^|[^\pL\pN]){pl.escape_regex(name)}($|[^\pL\pN])"


def _has(text: pl.Expr, pattern: str) -> pl.Expr:
    return text.str.contains(f"(?i){pattern}").fill_null(False)
