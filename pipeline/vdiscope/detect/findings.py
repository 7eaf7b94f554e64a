"""Joins the hourly parts of findings."""

from datetime import datetime, timedelta

import polars as pl

from vdiscope.detect.rules import PACES, SPELL_GAP, SUBJECT


def findings(parts: pl.DataFrame, newest_data: datetime) -> pl.DataFrame:
    """A finding still lasts if no reading has cleared it and it reaches the newest data of the estate."""
    gaps = {table: pace.gap - pace.step for table, pace in PACES.items()}
    gap = pl.col("rule_table").replace_strict(gaps, default=timedelta(0), return_dtype=pl.Duration("us"))
    last_seen, key = pl.col("last_seen_at"), pl.col("key")
    continues = (
        (key == key.shift()) & ~pl.col("cleared").shift() & (pl.col("time") - last_seen.shift() <= gap)
    )
    critical, badness = pl.col("severity") == "critical", pl.col("peak") * pl.col("sign")
    lasts = ~pl.col("cleared") & ((pl.col("kind") == "silence") | (newest_data - last_seen <= gap))
    since, until = pl.col("critical_since").drop_nulls(), pl.col("critical_until").drop_nulls()
    begins_spell = (since - until.shift() > pl.max_horizontal(gap.first(), SPELL_GAP)).fill_null(True)
    return (
        parts.with_columns(key=pl.struct("rule", SUBJECT.alias("subject")).hash())
        .sort("key", "time", "last_seen_at")
        .group_by((~continues.fill_null(False)).cum_sum().alias("finding"))
        .agg(
            pl.col("time").first(),
            pl.col("rule", "rule_table", "kind", "resource", "title", "host", "instance").last(),
            pl.col("last_seen_at", "cleared").last(),
            pl.col("role", "pool", "parent_host").drop_nulls().first(),
            pl.col("severity", "threshold", "expected").sort_by(critical, badness, "time").last(),
            pl.col("peak").sort_by(badness).last(),
            pl.col("users_affected", "critical_until").max(),
            pl.col("found_at").min(),
            since.filter(begins_spell).last(),
        )
        .with_columns(ended_at=pl.when(~lasts).then(last_seen))
        .drop("finding")
    )
