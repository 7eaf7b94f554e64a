"""Brings the derived tables up to date for the periods in which raw data changed."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

import polars as pl

from vdiscope.definitions.names import Naming, clashing, qualified
from vdiscope.definitions.site import Site
from vdiscope.detect import rules, silence, site_baselines
from vdiscope.detect.findings import findings
from vdiscope.detect.incidents import FINDING_KEY, group_findings, start_of_lasting
from vdiscope.detect.rule_inputs import check_rules, read_inputs, readings_for
from vdiscope.engine import retention
from vdiscope.engine.batching import Batcher, shares_of_machines
from vdiscope.engine.ledger import Ledger
from vdiscope.engine.window import STEPS, Window
from vdiscope.model import formulas
from vdiscope.model.host_hours import host_hours, with_presence
from vdiscope.periods import ALL_TIME, DAY, HOUR, MINUTE, Period, floor, now, union
from vdiscope.store import derived
from vdiscope.store.imports import list_imports
from vdiscope.store.kept import with_kept_rows
from vdiscope.store.samples import Samples
from vdiscope.store.table import Table
from vdiscope.store.tables import Tables

log = logging.getLogger(__name__)

# Longer than any rule's reach, and than a silence.
_FINDINGS_LOOK_BACK = timedelta(days=32)
_NO_TIME = timedelta(0)


def check_site(tables: Tables, site: Site) -> None:
    formulas.check_catalog(site.catalog)
    check_rules(tables, site, Period(ALL_TIME.start, ALL_TIME.start))


def stated_users(samples: Samples) -> dict[str, float]:
    """The figure given with `import --users`, by origin."""
    return {
        each.origin: each.options.users for each in list_imports(samples) if each.options.users is not None
    }


# It brings some tables up to date for these periods. The first stage returns the periods that it covered.
Stage = Callable[["Deriver", Sequence[Period]], list[Period] | None]
# Has a stage done. The stage reads its own rows as far back as the last argument says.
Runner = Callable[["Deriver", Stage, Sequence[Period], timedelta], list[Period]]


def in_this_process(
    deriver: "Deriver", stage: Stage, periods: Sequence[Period], look_back: timedelta
) -> list[Period]:
    return stage(deriver, periods) or []


@dataclass
class Deriver:
    tables: Tables
    site: Site
    ledger: Ledger
    # Called with the share of the raw data that is done.
    progress: Callable[[float], None] = lambda share: None
    runner: Runner = in_this_process
    # A stage changes no row outside this.
    bounds: Period = ALL_TIME

    def derive(self, dirty: Sequence[Period], *, silent_until: datetime | None = None) -> None:
        """`silent_until` says that no live data has come in up to that time, although it could have."""
        clashes = clashing(self.ledger.qualified_names)
        changed = self.runner(self, Deriver.from_samples, dirty, formulas.LOOK_BACK)
        new = clashing(self.ledger.qualified_names) - clashes
        if new and not self.site.config.analysis.keep_domains:
            log.warning("%s share a short name, so each keeps its domain.", " and ".join(sorted(new)))
            everything = [*dirty, *(file.period for file in self.tables.samples.files())]
            return self.derive(everything, silent_until=silent_until)
        self.runner(self, Deriver.sum_up_hours, changed, _NO_TIME)
        self.runner(self, Deriver.judge, changed, _NO_TIME)
        self._judge_pools(changed)
        self._findings(changed, silent_until)

    def from_samples(self, dirty: Sequence[Period]) -> list[Period]:
        samples = self.tables.samples
        users = stated_users(samples)
        work = [
            (step, period)
            for step in STEPS
            for period in self._windows(
                samples, self._affected(dirty, step.before, step.after, samples), MINUTE, step.shortest
            )
        ]
        for done, (step, period) in enumerate(work, start=1):
            for name, rows in step.rows(
                Window(self.tables, self.site, period, users, self._naming_for)
            ).items():
                table = getattr(self.tables, name)
                derived.replace(table, period, with_kept_rows(table, period, rows))
            self.progress(done / len(work))
        return union(period for _, period in work)

    def sum_up_hours(self, changed: Sequence[Period]) -> None:
        tables = self.tables
        for hours in self._windows(tables.host_minutes, changed, HOUR):
            parts = (
                host_hours(derived.read(tables.host_minutes, hours, where=machines), self.site)
                for machines in shares_of_machines(tables.host_minutes, hours)
            )
            rows = pl.concat(derived.conformed(part, tables.host_hours.columns) for part in parts)
            rows = with_presence(rows, derived.read(tables.host_minutes, hours, ["time"]))
            derived.replace(tables.host_hours, hours, rows)
            derived.replace(tables.pool_hours, hours, site_baselines.pool_hours(rows))

    def judge(self, changed: Sequence[Period]) -> None:
        for name in rules.PACES:
            if name != "site_baselines":
                self._apply_rules(name, changed)
        self._contacts(changed)

    def _judge_pools(self, changed: Sequence[Period]) -> None:
        tables, reach = self.tables, site_baselines.REFERENCE + DAY
        judged = self._affected(changed, _NO_TIME, reach, tables.pool_hours)
        for hours in self._windows(tables.pool_hours, judged, HOUR):
            pools = derived.read(tables.pool_hours, hours.widened(reach, _NO_TIME))
            derived.replace(tables.site_baselines, hours, site_baselines.site_baselines(pools, hours))
        self._apply_rules("site_baselines", judged)

    def _naming_for(self, spellings: Iterable[str]) -> Naming:
        self.ledger.qualified_names |= qualified(spellings)
        return Naming(self.site.config.analysis.keep_domains, clashing(self.ledger.qualified_names))

    def _apply_rules(self, name: str, changed: Sequence[Period]) -> None:
        chosen = [rule for rule in self.site.rules.values() if rule.table == name]
        back, ahead = (max([_NO_TIME, *(rules.reach(rule)[side] for rule in chosen)]) for side in (0, 1))
        table: Table = getattr(self.tables, name)
        for period in self._windows(table, self._affected(changed, ahead, back, table), HOUR):
            read, columns, parts = period.widened(back, ahead), self.tables.finding_parts.columns, []
            # The other tables are small, and have rules that judge a pool.
            for machines in shares_of_machines(table, read) if name.endswith("_minutes") else [True]:
                inputs = read_inputs(name, chosen, self.tables, self.site, read, machines)
                parts += [
                    derived.conformed(rules.finding_parts(rule, readings_for(rule, inputs)), columns)
                    for rule in (chosen if inputs.height else [])
                ]
            rows = pl.concat(parts) if parts else pl.DataFrame()
            derived.replace(self.tables.finding_parts, period, rows, only=pl.col("rule_table") == name)

    def _contacts(self, changed: Sequence[Period]) -> None:
        rule, table = self.site.silence, self.tables.host_minutes
        margin = silence.allowed_gap(rule) + 5 * MINUTE
        for period in self._windows(table, self._affected(changed, margin, margin, table), MINUTE):
            minutes = derived.read(table, period.widened(margin, margin), silence.CONTACT_COLUMNS)
            derived.replace(self.tables.contacts, period, silence.contacts(minutes, rule))

    def _findings(self, changed: Sequence[Period], silent_until: datetime | None) -> None:
        """Regroups the incidents that reach into recent time. Older ones cannot have changed."""
        tables = self.tables
        is_live = pl.col("live_agent") | pl.col("live_vsphere")
        newest_live = _newest(tables.host_minutes, is_live) if tables.contacts.files() else None
        newest = max(
            filter(None, (_newest(tables.host_minutes), _newest(tables.timings), silent_until)), default=None
        )
        frontiers = [each for each in (newest_live, newest) if each]
        starts = [*(period.start for period in changed), *frontiers, *self.ledger.frontiers]
        if not starts:
            return
        expired = retention.cutoff(self.site.config.retention.derived_days)
        cut = max(min(starts) - _FINDINGS_LOOK_BACK, expired)
        reaches = pl.col("incident_until") >= cut
        period = Period(start_of_lasting(tables.incidents, cut), ALL_TIME.end)
        parts = derived.read(tables.finding_parts, period)
        if newest_live:
            edges = derived.read(tables.contacts, period.widened(MINUTE, _NO_TIME))
            silent = silence.silences(edges, self.site.silence, silent_until or newest_live)
            parts = pl.concat([parts, derived.conformed(silent, tables.finding_parts.columns)])
        # Of those that ended before `cut`, the others are settled, and `period` may have cut off their start.
        members = derived.read(tables.findings, Period(period.start, cut), FINDING_KEY, where=reaches)
        found = findings(parts, newest or now())
        recent = pl.col("last_seen_at") >= cut
        earlier = found.filter(~recent).join(members, on=FINDING_KEY, how="semi", nulls_equal=True)
        grouped = group_findings(pl.concat([earlier, found.filter(recent)]), self.site.rules)
        # Incidents go last, since they say where the next run has to start reading.
        for table, rows in zip((tables.findings, tables.incidents), grouped, strict=True):
            derived.replace(
                table, period, derived.conformed(rows, table.columns).filter(reaches), only=reaches
            )
        self.ledger.frontiers = frontiers
        if newest_live != self.ledger.newest_live:
            self.ledger.newest_live, self.ledger.newest_live_seen_at = newest_live, now()

    def _affected(
        self, changed: Sequence[Period], before: timedelta, after: timedelta, table: Table
    ) -> list[Period]:
        """`changed`, and the times near it at which `table` has rows."""
        held = [file.period for file in table.files()]
        near = [part for period in changed for part in period.widened(before, after).within(held)]
        return union([*changed, *near])

    @cached_property
    def _batcher(self) -> Batcher:
        return Batcher(self.site.catalog)

    def _windows(
        self, table: Table, periods: Sequence[Period], step: timedelta, shortest: timedelta = _NO_TIME
    ) -> Iterator[Period]:
        """`periods` in whole steps, less frozen time, in pieces whose rows of `table` fit in memory."""
        periods = self.bounds.within(
            self.ledger.recomputable.within(period.aligned(step) for period in periods)
        )
        return self._batcher.pieces(table, periods, step, max(step, shortest))


def _newest(table: Table, where: pl.Expr | bool = True) -> datetime | None:
    """The end of the last minute with a row. An agent whose clock is ahead does not move it past the present."""
    past = Period(ALL_TIME.start, now() + MINUTE)
    for file in reversed(table.files_in(past)):
        times = derived.read(table, file.period.within([past])[0], ["time"], where=where)["time"]
        if isinstance(last := times.max(), datetime):
            return floor(last, MINUTE) + MINUTE
    return None
