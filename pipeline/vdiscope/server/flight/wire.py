"""Results in the only form that Grafana reads correctly.

It takes every timestamp as nanoseconds, shows no data for a type that it does not know, and turns NULL into 0 in a
column that is not nullable. A message above 4 MiB ends the stream, and it shows the rows so far as the whole answer.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
from duckdb import DuckDBPyRelation

from vdiscope.config.query import Query
from vdiscope.server.flight.refusal import Refusal

_ROWS_IN_A_STEP = 16_384
_BATCH_BYTES = 2**20
_ROW_BYTES = 3 * 2**20
_TIME = pa.timestamp("ns", "UTC")
# DuckDB's types that Arrow carries faithfully. Any other is sent as text.
_CARRIED = {
    *("varchar", "boolean", "float", "double", "decimal", "hugeint"),
    *(sign + size for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint")),
    *("date", "timestamp", "timestamp with time zone", "timestamp_s", "timestamp_ms", "timestamp_ns"),
}
_NESTED = {"list", "array", "struct", "map"}


@dataclass(frozen=True)
class Result:
    """`batches` are serialized, so each is freed by itself and its length is what travels."""

    schema: pa.Schema
    batches: list[bytes]
    rows: int


def result_of(relation: DuckDBPyRelation, limits: Query) -> Result:
    names, kinds = relation.columns, [kind.id for kind in relation.types]
    if not _CARRIED.issuperset(kinds):
        relation = relation.project(", ".join(_carried(f"#{n}", kind) for n, kind in enumerate(kinds, 1)))
    batches, rows, size = [], 0, 0
    with relation.to_arrow_reader(_ROWS_IN_A_STEP) as reader:
        schema = pa.schema(zip(names, map(_wire_type, reader.schema.types), strict=True))
        for batch in reader:
            rows += batch.num_rows
            if rows > limits.max_rows:
                raise _too_large(f"{limits.max_rows:,} rows", "max_rows")
            for part in _cut(pa.record_batch(list(map(_cast, batch.columns, schema)), schema=schema)):
                batches.append(part)
                size += len(part)
                if size > limits.max_result_mb * 2**20:
                    raise _too_large(f"{limits.max_result_mb:,} MB", "max_result_mb")
    return Result(schema, batches, rows)


def _carried(column: str, kind: str) -> str:
    if kind in _CARRIED:
        return column
    return f"to_json({column})::VARCHAR" if kind in _NESTED else f"{column}::VARCHAR"


def _wire_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_temporal(kind):
        return _TIME
    return pa.float64() if pa.types.is_decimal(kind) else kind


def _cast(column: pa.Array, field: pa.Field) -> pa.Array:
    if column.type == field.type:
        return column
    if pa.types.is_decimal(column.type):
        # By way of its digits, which gives the nearest double.
        return column.cast(pa.string()).cast(field.type)
    try:
        return column.cast(field.type)
    except pa.ArrowInvalid:
        raise Refusal(
            "invalid", f'"{field.name}" has a time outside 1678 to 2261. Cast it to VARCHAR.'
        ) from None


def _cut(batch: pa.RecordBatch) -> Iterator[bytes]:
    size = pa.ipc.get_record_batch_size(batch)
    if size > _BATCH_BYTES and batch.num_rows > 1:
        yield from _cut(batch.slice(0, batch.num_rows // 2))
        yield from _cut(batch.slice(batch.num_rows // 2))
    elif size > _ROW_BYTES:
        raise Refusal("invalid", f"One row of the result is larger than the limit of {_ROW_BYTES >> 20} MB.")
    else:
        yield batch.serialize().to_pybytes()


def _too_large(limit: str, setting: str) -> Refusal:
    return Refusal(
        "invalid",
        f"The result is larger than the limit of {limit} ({setting} under [query]). Group it, or add a LIMIT.",
    )
