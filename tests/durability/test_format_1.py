"""Every later release must open `cases/format-1`. Never make that folder again: add one for a new format.

It holds simulated values of 2 March 2026. Machine a has CPU 10 and 20 at 10:00 and 10:01, stored and derived, and a
checkpoint in the table's log. An import gives b 50 at 10:00. The log has one segment that the table holds already
(a's 20), and one that it does not: 40 in place of the 10, and gzipped 30 at 10:02, and then a torn tail.
"""

import shutil
from pathlib import Path

from harness import Served, age, at, rows

FIGURES = "SELECT host, time, cpu_pct FROM host_minutes ORDER BY host, time"


def test_it_is_read_as_it_is_and_its_log_is_replayed(data):
    shutil.copytree(Path(__file__).parents[1] / "cases" / "format-1", data)
    age(data)

    def figures():
        return [tuple(row.values()) for row in rows(data, FIGURES)]

    assert figures() == [("a", at(0), 10), ("a", at(1), 20), ("b", at(0), 50)]
    assert rows(data, "SELECT file, samples FROM imports") == [{"file": "b.lp", "samples": 1}]
    with Served(data, "--only", "collector", "--only", "jobs") as server:
        pass
    assert figures() == [("a", at(0), 40), ("a", at(1), 20), ("a", at(2), 30), ("b", at(0), 50)]
    assert [row["value"] for row in rows(data, "FROM samples ORDER BY value")] == [20, 30, 40, 50]
    assert (list((data / "wal").iterdir()), "WARNING" in "".join(server.log)) == ([], False)
