"""Reads measurements whose fields belong together, such as sessions and events."""

from collections.abc import Sequence

import polars as pl

from vdiscope._collector import read_texts
from vdiscope.model.expressions import is_measurement, tag, with_domain
from vdiscope.model.series import read_with
from vdiscope.periods import Period
from vdiscope.store.samples import Samples


def read_lines(
    samples: Samples, period: Period, measurement: str, names: Sequence[str], where: pl.Expr | bool = True
) -> pl.DataFrame:
    """host, and as text each of `names`, which agents may send as a field or as a tag. `where` tests `tags`.

    Lines that say the same share a row, with `time` and `tie` as lists.
    """
    runs = (
        read_with(read_texts, samples, period, measurement, names)
        .filter(pl.col("object").is_null(), is_measurement(measurement), where)
        .with_row_index("run")
        .with_columns(series=pl.col("run").min().over("host", "instance", "tags", "origin"))
    )
    # Until the end a text is the number of its run, since numbers group several times faster.
    fields = {f"run of {name}": pl.when(pl.col("counter") == name).then("run") for name in names}
    sent = {
        column: run
        for (column, run), name in zip(fields.items(), names, strict=True)
        if name in runs["counter"]
    }
    # Fields that always came together are put together once, and not for each line.
    together = runs.group_by("series", "time", "tie").agg(
        **{column: run.max() for column, run in sent.items()}
    )
    changes = together["series"].is_duplicated()
    lines = together.filter(~changes).select("series", *sent, "time", "tie")
    if changes.any():
        changing = (
            together.filter(changes)
            .lazy()
            .explode("time", "tie")
            .group_by("series", "time", "tie")
            .max()
            .group_by("series", *sent)
            .agg("time", "tie")
        )
        lines = pl.concat([lines, changing.collect()])
    labels = runs.select("host", "tags")[lines["series"]]
    texts = [
        pl.coalesce(runs["text"].gather(lines[column]) if column in sent else None, tag(name)).alias(name)
        for column, name in zip(fields, names, strict=True)
    ]
    return labels.select(
        with_domain(pl.col("host"), tag("dns_domain")).alias("host"),
        lines["time"],
        lines["tie"],
        *texts,
        origin=runs["origin"].gather(lines["series"]),
    )


def as_number(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.Float64, strict=False)


def as_flag(name: str) -> pl.Expr:
    words = dict.fromkeys(["true", "t", "yes", "1", "1.0"], True) | dict.fromkeys(
        ["false", "f", "no", "0", "0.0"], False
    )
    return pl.col(name).str.to_lowercase().replace_strict(words, default=None, return_dtype=pl.Boolean)


def as_text(name: str) -> pl.Expr:
    return pl.when(pl.col(name) != "").then(pl.col(name))
