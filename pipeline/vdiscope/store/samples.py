"""The `samples` table, and how the views see it.

No file holds two rows of one identity. Files can repeat each other, and then the latest arrival wins.
Each origin (live writes, or one import) keeps its own files, so an import can be taken out whole.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime

from vdiscope._collector import WrittenFile
from vdiscope.config.folder import DataFolder
from vdiscope.periods import from_micros
from vdiscope.store.table import Columns, Table, TableFile

LIVE = "live"
COLUMNS: Columns = {
    "time": "timestamp",
    "host": "string",
    "measurement": "string",
    "object": "string",
    "instance": "string",
    "counter": "string",
    "value": "double",
    "text": "string",
    "tags": "string",
    "tie": "long",
    "arrival": "long",
    "origin": "string",
}
_SAME_IDENTITY = " AND ".join(
    [f"old.{name} = new.{name}" for name in ("time", "counter", "measurement", "tags", "tie")]
    + [f"old.{name} IS NOT DISTINCT FROM new.{name}" for name in ("host", "object", "instance")]
)


class Samples(Table):
    def __init__(self, folder: DataFolder) -> None:
        super().__init__(folder, "samples", COLUMNS)

    def select_sql(self) -> str:
        """A query for all rows, without duplicates."""
        files = self.files()

        def scan(chosen: Iterable[TableFile], columns: str = "*") -> str:
            return f"(SELECT {columns} FROM {self.parquet_sql(sorted(chosen, key=_path))})"

        older, newer = overlapping(files)
        parts = [scan(alone)] if (alone := set(files) - older) or not older else []
        if older:
            # Two collectors can give one arrival, and so does a segment that is stored twice.
            parts.append(
                f"(SELECT * EXCLUDE (filename) FROM {scan(older, '*, filename')} old"
                f" ANTI JOIN {scan(newer, '*, filename')} new ON {_SAME_IDENTITY}"
                " AND (new.arrival > old.arrival OR new.arrival = old.arrival AND new.filename > old.filename))"
            )
        return " UNION ALL ".join(parts)

    def last_write(self) -> datetime | None:
        """When the newest log segment that is stored was begun."""
        arrivals = [file.highest["arrival"] for file in self.files() if origin_of(file) == LIVE]
        return from_micros(max(arrivals)) if arrivals else None


def overlapping(files: Sequence[TableFile]) -> tuple[set[TableFile], set[TableFile]]:
    """The files that another may supersede in part, and the files that may do so."""
    older, newer = set(), set()
    reaching: list[TableFile] = []
    for file in sorted(files, key=lambda file: file.period):
        reaching = [other for other in reaching if other.highest["time"] >= file.lowest["time"]]
        for other in reaching:
            if file.lowest["host"] <= other.highest["host"] and other.lowest["host"] <= file.highest["host"]:
                for old, new in ((file, other), (other, file)):
                    if new.highest["arrival"] >= old.lowest["arrival"]:
                        older.add(old)
                        newer.add(new)
        reaching.append(file)
    return older, newer


def origin_of(file: TableFile) -> str:
    return file.path.partition("/")[0]


def table_file(origin: str, written: WrittenFile) -> TableFile:
    """A file that the collector wrote into the folder of `origin`."""
    return TableFile(
        f"{origin}/{written.name}",
        written.size,
        written.rows,
        {"time": from_micros(written.min_time), "host": written.min_host, "arrival": written.min_arrival},
        {"time": from_micros(written.max_time), "host": written.max_host, "arrival": written.max_arrival},
    )


def _path(file: TableFile) -> str:
    return file.path
