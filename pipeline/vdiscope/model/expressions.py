"""The SQL expressions of catalog and rule files, and a few that several jobs share."""

from collections.abc import Callable, Mapping
from functools import cache

import polars as pl

from vdiscope.config.tomlfile import Place
from vdiscope.definitions.names import ACCOUNT_DOMAIN

MINUTE_OF = pl.col("time").dt.truncate("1m")
DAY_OF = pl.col("time").dt.truncate("1d")
HOUR_OF = pl.col("time").dt.truncate("1h")
# rds01 and rds02 are both rds*.
NAME_STEM = pl.col("host").cast(pl.String).str.replace_all(r"\d+", "*")


def checked(sql: str, schema: Mapping[str, pl.DataType], place: Place, *, test: bool = False) -> pl.Expr:
    """`sql` as a number, or with `test` as true or false. A mistake is reported at `place`."""
    try:
        expression = pl.sql_expr(sql)
        for name in sorted(set(expression.meta.root_names()) - schema.keys()):
            raise place.error(f'"{name}" is not known here')
        kind = pl.DataFrame(schema=dict(schema)).select(expression).dtypes[0]
    except pl.exceptions.PolarsError as error:
        raise place.error(str(error).splitlines()[0]) from None
    if not (kind == pl.Boolean if test else kind.is_numeric()):
        raise place.error(f"it must give {'true or false' if test else 'a number'}")
    return expression


@cache
def number(sql: str) -> pl.Expr:
    """A division by zero gives NULL."""
    return finite(pl.sql_expr(sql).cast(pl.Float64))


def finite(value: pl.Expr) -> pl.Expr:
    return pl.when(value.is_finite()).then(value)


def reduced(value: pl.Expr, how: str) -> pl.Expr:
    """An aggregate that is NULL, never 0, when it has nothing to go on."""
    if how in ("sum", "count"):
        return pl.when(value.count() > 0).then(value.sum() if how == "sum" else value.count())
    return {"mean": value.mean, "median": value.median, "max": value.max, "min": value.min}[how]()


def tag(name: str) -> pl.Expr:
    return pl.col("tags").str.json_decode(pl.Struct({name: pl.String})).struct[0]


def with_domain(host: pl.Expr, domain: pl.Expr) -> pl.Expr:
    """The agent's `dns_domain` tag tells apart machines with one short name."""
    lacks_one = ~host.str.contains(".", literal=True) & (domain != "")
    return pl.when(lacks_one).then(pl.concat_str(host, domain, separator=".")).otherwise(host)


def account_of(user: pl.Expr) -> pl.Expr:
    """In lower case and without its domain, since sources spell one account differently."""
    return user.str.to_lowercase().str.replace_all(ACCOUNT_DOMAIN, "")


def each_name(names: pl.Series, naming: Callable[[str], str]) -> pl.Series:
    distinct = names.unique().drop_nulls()
    return names.replace_strict(
        distinct, [naming(name) for name in distinct], default=None, return_dtype=pl.String
    )


def is_measurement(name: str) -> pl.Expr:
    """With any `name_prefix` of Telegraf's."""
    return pl.col("measurement").str.contains(rf"(?i)(^|[_.-]){pl.escape_regex(name)}$")
