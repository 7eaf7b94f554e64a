"""Days and hours on the site's clock."""

from datetime import tzinfo

import polars as pl


def with_days(rows: pl.DataFrame, zone: tzinfo) -> pl.DataFrame:
    """Adds the `day`, and the hour of that day as `slot`."""
    local = pl.col("time").dt.convert_time_zone(str(zone))
    return rows.with_columns(day=local.dt.date(), slot=local.dt.hour())
