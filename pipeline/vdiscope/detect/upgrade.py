"""Gives format 1's rows of findings the columns that later steps read. Those whose samples are gone stay so."""

from collections.abc import Mapping

import polars as pl

from vdiscope.definitions.site import Site
from vdiscope.detect.rule_inputs import SOURCES
from vdiscope.model.expressions import NAME_STEM
from vdiscope.periods import ALL_TIME, MINUTE
from vdiscope.store import derived
from vdiscope.store.declaration import LOGIC, NO_TIME, TablesByName

_OLD = pl.col(LOGIC).is_null()


def upgrade_from_format_1(tables: TablesByName, site: Site) -> None:
    def by_rule(values: Mapping[str, str | bool], kind: type[pl.DataType]) -> pl.Expr:
        return pl.col("rule").replace_strict(values, default=None, return_dtype=kind)

    gaps = {table: source.cadence.gap - source.cadence.step for table, source in SOURCES.items()}
    gap = pl.col("rule_table").replace_strict(gaps, default=NO_TIME, return_dtype=pl.Duration("us"))
    last_seen, pool = pl.col("last_seen_at"), pl.coalesce("pool", NAME_STEM)
    felt = by_rule({name: rule.felt for name, rule in site.rules.items()}, pl.Boolean).fill_null(False)
    stale_at = last_seen + 45 * MINUTE
    finding = {
        "pool": pool,
        "felt": felt,
        "short_capture": pl.lit(False),
        "depth": (pl.col("severity") == "critical").cast(pl.Float64),
        "critical_found_at": pl.when(pl.col("severity") == "critical").then(
            pl.max_horizontal("found_at", "critical_since")
        ),
    }
    new_columns = {
        "contacts": {"pool": pool},
        "finding_parts": finding | {"open_until": last_seen + gap},
        "findings": finding
        | {
            "rule_table": by_rule({name: rule.table for name, rule in site.rules.items()}, pl.String),
            "stale_at": stale_at,
            "cleared": pl.col("ended_at").is_not_null(),
            "critical_until": pl.when(pl.col("critical_since").is_not_null()).then(last_seen),
        },
        "incidents": {
            "pool": pool,
            "title": by_rule({name: rule.title for name, rule in site.rules.items()}, pl.String),
            "stale_at": stale_at,
            "cause_known": ~felt,
        },
    }
    for name, columns in new_columns.items():
        rows = derived.read(tables[name], ALL_TIME, where=_OLD)
        derived.replace(
            tables[name], ALL_TIME, rows.with_columns(pl.lit(0).alias(LOGIC), **columns), only=_OLD
        )
