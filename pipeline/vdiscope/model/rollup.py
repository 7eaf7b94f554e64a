"""How figures add up over time and over machines. Hours, reports, studies and panels all use this.

Each mean is stored with its weight, so the rollup of hours and minutes, mixed in any way, is that of the minutes.
The weight of a figure per user is user-seconds, which makes its rollup a ratio of sums.
"""

from vdiscope.definitions.catalog import Catalog

# What an hour takes from its last minute.
LABELS = ("role", "pool", "parent_host", "baseline", "cpu_basis")


def weight_column(figure: str) -> str:
    return f"{figure}_weight"


def weighted(catalog: Catalog) -> list[str]:
    """The figures that are means. The others are the greatest or the least reading."""
    return [name for name, metric in catalog.figures.items() if metric.over_time == "mean"]


def extremes(catalog: Catalog) -> dict[str, str]:
    """The columns that keep a figure's highest or lowest minute, each with that figure."""
    return {
        f"{metric.name}_{side}": metric.name
        for metric in catalog.public
        for side in ("peak", "least")
        if getattr(metric, side)
    }


def rollup_sql(catalog: Catalog, column: str) -> str:
    """The aggregate of a figure or one of its extremes, for DuckDB and Polars alike."""
    if column not in catalog.figures:
        return f'{"max" if column.endswith("_peak") else "min"}("{column}")'
    if (how := catalog.figures[column].over_time) != "mean":
        return f'{how}("{column}")'
    weight = weight_column(column)
    return f'(sum("{column}" * "{weight}") / nullif(sum("{weight}"), 0))'
