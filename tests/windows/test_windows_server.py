"""`serve` on Windows: writes, queries, a killed part, a killed server, a clean stop, and an older release's folder."""

import shutil
import signal
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import urllib3
from pyarrow import flight
from windows_harness import CASES, IS_WINE, Served, rows, run

from flight_client import value
from harness import nanos, wait_for

START = datetime.now(UTC).replace(second=0, microsecond=0) - timedelta(minutes=20)
CPU = "SELECT cpu_pct FROM host_minutes WHERE host = 'rds01' ORDER BY time"


def cpu(minute, percent):
    series = "win_perf_counters,host=RDS01,objectname=Processor,instance=_Total"
    return f"{series} Percent_Processor_Time={percent} {nanos(START + timedelta(minutes=minute))}"


def wait_for_sum(server, expected):
    def shown():
        with suppress(flight.FlightUnavailableError):
            return value(server, "SELECT sum(cpu_pct) FROM host_minutes") == expected

    wait_for(shown, seconds=900)


def write_again_until_taken(server, line):
    def taken():
        with suppress(urllib3.exceptions.HTTPError):
            return server.write(line) == 204

    wait_for(taken, seconds=900)


def test_writes_are_queried_through_the_death_of_each_part_and_a_clean_stop(data, tmp_path):
    with Served(data) as server:
        assert server.write(cpu(0, 10)) == 204
        wait_for_sum(server, 10)
        assert server.write(cpu(1, 20)) == 204
        for name in ("collector", "jobs", "query"):
            server.part(name).kill()
        write_again_until_taken(server, cpu(2, 30))
        wait_for_sum(server, 60)
        run("backup", tmp_path / "copy", "--data", data)
        assert server.write(cpu(3, 40)) == 204
        server.press(signal.CTRL_C_EVENT)
    assert rows(data, CPU) == [(10,), (20,), (30,), (40,)]
    assert list((data / "wal").iterdir()) == []
    assert rows(tmp_path / "copy", CPU) == [(10,), (20,), (30,)]


def test_what_was_acknowledged_outlives_taskkill(data):
    with Served(data, "--only", "collector") as server:
        assert server.write(cpu(0, 10)) == 204
        server.kill()
    with Served(data, "--only", "collector", "--only", "jobs") as server:
        # Wine 8 does not deliver Ctrl-Break.
        server.press(signal.CTRL_C_EVENT if IS_WINE else signal.CTRL_BREAK_EVENT)
    assert rows(data, CPU) == [(10,)]


def test_a_folder_of_format_1_is_upgraded_with_its_log(data):
    """durability/test_format_1.py says what the folder holds."""
    shutil.copytree(CASES / "format-1", data)
    with Served(data, "--only", "collector", "--only", "jobs") as server:
        server.press(signal.CTRL_C_EVENT)
    figures = rows(data, "SELECT host, minute(time), cpu_pct FROM host_minutes ORDER BY host, time")
    assert figures == [("a", 0, 40), ("a", 1, 20), ("a", 2, 30), ("b", 0, 50)]
    assert "WARNING" not in server.log()
