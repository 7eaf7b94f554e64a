"""One person's attempts to connect, as their broker saw them."""

from dataclasses import dataclass
from datetime import datetime

from duckdb import DuckDBPyConnection

from vdiscope.periods import Period
from vdiscope.query.records import records


@dataclass(frozen=True)
class Attempt:
    time: datetime
    pool: str | None
    host: str | None
    ok: bool
    reason: str | None
    # The device, with its address and the version of its software.
    client: str | None


def attempts_of(connection: DuckDBPyConnection, name: str, period: Period) -> list[Attempt]:
    """`name` is the whole account, in lower case."""
    sql = f"""SELECT time, pool, host, ok, reason,
                  nullif(concat_ws(', ', client, client_address, 'version ' || client_version), '') AS client
              FROM connections WHERE lower(user_name) = $name AND {period.sql()} ORDER BY time"""
    return [Attempt(**row) for row in records(connection, sql, {"name": name})]
