"""Finds a subject's rows in a file of `samples`, and writes the file again without them."""

import glob
from dataclasses import dataclass, field

import duckdb
import polars as pl

from vdiscope._collector import copy_without
from vdiscope.config import durable
from vdiscope.ingest.forget.subjects import Subject
from vdiscope.periods import DAY, MICROSECOND, Period, from_micros
from vdiscope.store.samples import Samples, origin_of, table_file
from vdiscope.store.table import TableFile, sql_text

_SERIES = ("host", "measurement", "object", "instance", "tags")
_LINE = (*_SERIES, "time", "tie")


@dataclass
class Hits:
    # Numbers of rows, each from its start to before its end.
    ranges: list[tuple[int, int]] = field(default_factory=list)
    # The count and the span of those rows.
    by_measurement: list[tuple[str, int, Period]] = field(default_factory=list)
    # The measurements in which the name stands in a way that is not erased, each with an example.
    mentions: dict[str, str] = field(default_factory=dict)


def find(samples: Samples, file: TableFile, subject: Subject) -> Hits:
    [path], hits = samples.fetch([file]), Hits()
    with duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""}) as database:
        database.execute(f"""
            SET TimeZone = 'UTC'; SET enable_progress_bar = false;
            CREATE VIEW samples AS FROM read_parquet(
                {sql_text(glob.escape(path.as_posix()))}, file_row_number = true, hive_partitioning = false
            ) WHERE {subject.period.sql()}
        """)
        labels = _labels(database, subject.sought)
        if labels.is_empty():
            return hits
        # A name can stand for another machine on another day.
        owned = []
        for (day,), part in labels.group_by("day"):
            owns = subject.owns(part, Period(day, day + DAY))
            owned.append(part.filter(owns))
            for row in (
                part.filter(~owns & subject.is_mentioned(part)).unique("measurement").iter_rows(named=True)
            ):
                texts = (row[name] or "" for name in ("instance", "text", "tags"))
                hits.mentions[row["measurement"]] = next(
                    (each for each in texts if subject.sought in each.lower()), ""
                )
        if (chosen := pl.concat(owned)).height:
            _number_rows(database, chosen, hits)
    return hits


def erase(samples: Samples, file: TableFile, hits: Hits) -> list[TableFile]:
    """The file that takes its place, if any rows are left. The jobs then see its period as changed."""
    [path], origin = samples.fetch([file]), origin_of(file)
    left = []
    if hits.ranges != [(0, file.rows)]:
        left = [
            table_file(origin, copy_without(path, hits.ranges, durable.make_folder(samples.root / origin)))
        ]
    samples.commit(left, [file])
    return left


def _labels(database: duckdb.DuckDBPyConnection, sought: str) -> pl.DataFrame:
    """Far fewer than the rows, so the subject can take its time over each."""
    texts = (
        "if(text IS NULL, NULL, counter) AS counter, text"
        if sought
        else "NULL::TEXT AS counter, NULL::TEXT AS text"
    )
    holds = " OR ".join(
        f"contains(lower({name}), {sql_text(sought)})" for name in ("instance", "tags", "text")
    )
    labels: pl.DataFrame = database.sql(
        f"SELECT DISTINCT date_trunc('day', time::TIMESTAMP)::TIMESTAMPTZ AS day, {', '.join(_SERIES)}, {texts} "
        f"FROM samples WHERE {holds if sought else 'true'}"
    ).pl()
    return labels


def _number_rows(database: duckdb.DuckDBPyConnection, chosen: pl.DataFrame, hits: Hits) -> None:
    def same(other: str, names: tuple[str, ...]) -> str:
        return " AND ".join(f"samples.{name} IS NOT DISTINCT FROM {other}.{name}" for name in names)

    database.register("chosen", chosen.to_arrow())
    on_day = "chosen.day = date_trunc('day', samples.time::TIMESTAMP)::TIMESTAMPTZ"
    database.execute(f"""
        CREATE TABLE hits AS
        WITH lines AS (
            SELECT {", ".join(_LINE)} FROM samples
            SEMI JOIN chosen ON {same("chosen", (*_SERIES, "counter"))} AND samples.text = chosen.text
        )
        SELECT file_row_number AS number, measurement, time FROM samples SEMI JOIN lines ON {same("lines", _LINE)}
        UNION
        SELECT file_row_number, measurement, time FROM samples
        SEMI JOIN (FROM chosen WHERE text IS NULL) chosen ON {same("chosen", _SERIES)} AND {on_day}
    """)
    hits.ranges = database.execute("""
        SELECT min(number), max(number) + 1
        FROM (SELECT number, number - row_number() OVER (ORDER BY number) AS run FROM hits)
        GROUP BY run ORDER BY 1
    """).fetchall()
    counted = database.execute(
        "SELECT measurement, count(*), epoch_us(min(time)), epoch_us(max(time)) FROM hits GROUP BY 1"
    )
    hits.by_measurement = [
        (name, rows, Period(from_micros(first), from_micros(last) + MICROSECOND))
        for name, rows, first, last in counted.fetchall()
    ]
