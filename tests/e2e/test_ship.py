"""`ship` gives a server the rows that `import` gives, as they come and through an outage."""

import gzip
import os
import subprocess
import tempfile
import threading
import tomllib
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
import trustme
from hypothesis import example, given, settings
from hypothesis import strategies as st

import binary_logs as blg
from harness import TOKENS, VDISCOPE, Served, at, rows, run, wait_for
from vdiscope._collector import read_file
from vdiscope.clients import outbox
from vdiscope.clients.ship import ReadOptions, ship_stream
from vdiscope.errors import VdiscopeError

CASES = Path(__file__).parents[1] / "cases" / "files"
HEADER = (
    r'"(PDH-CSV 4.0) (UTC)(0)","\\esx01\Physical Cpu(_Total)\% Util Time","\\esx01\Memory\Machine MBytes",'
    r'"\\esx01\Memory\Free MBytes",' + "\n"
)
SAMPLES = "SELECT * EXCLUDE (origin) FROM samples ORDER BY ALL"
QUICK = "[server]\nflush_seconds = 0.2\njob_seconds = 0.5\n"


def row(index):
    return f'"{at(seconds=20 * index):%m/%d/%Y %H:%M:%S}","{10 + index}.5","65536","{30000 - index}",\n'


def capture(indexes):
    return HEADER + "".join(map(row, indexes))


def configured(data, settings=QUICK):
    data.mkdir()
    (data / "vdiscope.toml").write_text(settings)
    return data


def count(data):
    return rows(data, "SELECT count(*) AS n FROM samples")[0]["n"]


@pytest.fixture
def start_ship(tmp_path):
    started = []

    def start(url, *arguments):
        command = [VDISCOPE, "ship", "--url", url, "--data", tmp_path / "shipper", *arguments]
        started.append(
            subprocess.Popen(command, stdin=subprocess.PIPE, text=True, bufsize=1, env=os.environ | TOKENS)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def as_stored(content, options):
    unset = dict.fromkeys(["timezone", "host", "date_order", "encoding"])
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "input"
        path.write_bytes(content)
        read = read_file(path, path.parent, origin="x", arrival=1, progress=lambda _: None, **unset | options)
        table = pl.read_parquet([path.parent / file.name for file in read.files])
    return sorted(map(repr, table.drop("arrival").rows()))


def assert_same_as_import(content, **options):
    lines = []
    with tempfile.TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        ship_stream("test", file.read, ReadOptions(**options), lines.append)
    assert as_stored("\n".join(lines).encode(), {}) == as_stored(content, options)


def counter_file_cases():
    for folder in sorted(CASES.glob("*/")):
        case = tomllib.loads((folder / "case.toml").read_text(encoding="utf-8"))
        if case.get("format") in ("perfmon", "esxtop"):
            yield pytest.param(next(folder.glob("input.*")), case.get("options", {}), id=folder.name)


@pytest.mark.parametrize(("path", "options"), list(counter_file_cases()))
def test_every_case_of_the_reader_gives_the_same_rows(path, options):
    assert_same_as_import(path.read_bytes(), **options)


NAMES = st.text('\\,= "#\0éx', min_size=1, max_size=5)


@settings(max_examples=100)
@given(instance=NAMES, counter=NAMES, value=st.floats(allow_nan=False, allow_infinity=False))
@example(instance="C:\\", counter="a=b, c\\", value=-0.0)
def test_any_name_and_value_arrives_unchanged(instance, counter, value):
    path = f"\\\\pc\\Disk({instance})\\x{counter}".replace('"', '""')
    content = f'"(PDH-CSV 4.0) (UTC)(0)","\\\\pc\\A\\b","{path}"\n"03/14/2026 10:00:00.000","1","{value!r}"\n'
    assert_same_as_import(content.encode())


def test_more_rows_of_one_time_than_nanoseconds_can_rank_are_refused():
    assert_same_as_import(capture([0] * 1000).encode())
    with pytest.raises(VdiscopeError, match="more than 1,000 rows have the same time"):
        assert_same_as_import(capture([0] * 1001).encode())


def test_a_slow_pipe_shows_in_host_minutes_with_the_figures_of_import(data, tmp_path, start_ship):
    (tmp_path / "esx.csv").write_text(capture(range(6)))
    run("import", tmp_path / "esx.csv", "--data", tmp_path / "imported")
    expected = rows(tmp_path / "imported", "FROM host_minutes ORDER BY time")
    assert expected[0]["mem_used_gb"] == pytest.approx((65536 - 29999) / 1024)
    with Served(configured(data)) as server:
        ship = start_ship(server.url)
        ship.stdin.write(capture(range(3)))
        wait_for(lambda: rows(data, "FROM host_minutes") == expected[:1])
        assert ship.poll() is None
        ship.communicate("".join(map(row, range(3, 6))))
        assert ship.returncode == 0
    assert rows(data, "FROM host_minutes ORDER BY time") == expected
    assert rows(data, SAMPLES) == rows(tmp_path / "imported", SAMPLES)


def test_an_outage_and_a_killed_shipper_lose_nothing(data, tmp_path, start_ship):
    with Served(configured(data), "--only", "collector") as server:
        ship = start_ship(server.url)
        ship.stdin.write(capture(range(2)))
        wait_for(lambda: count(data) == 6)
        wait_for(lambda: not any(tmp_path.glob("shipper/state/*/*.lp.gz")))
    ship.stdin.write(row(2))
    wait_for(lambda: any(tmp_path.glob("shipper/state/*/*.lp.gz")))
    ship.kill()
    gave_up = run(
        "ship",
        "--url",
        server.url,
        "--data",
        tmp_path / "shipper",
        "--wait",
        0,
        input=capture([3]),
        check=False,
    )
    assert (gave_up.returncode, "The rest is kept in" in gave_up.stderr) == (1, True)
    ship = start_ship(server.url)
    # Far more than a pipe holds, so this ends only if the outage does not hold up the source.
    ship.stdin.write(capture(range(4, 10_000)))
    ship.stdin.close()
    with Served(data, "--only", "collector", listen=server.url.removeprefix("http://")):
        assert ship.wait(120) == 0
    assert count(data) == 3 * 10_000


def test_a_folder_is_sent_once_and_a_changed_file_again(data, tmp_path, start_ship):
    folder = tmp_path / "drop"
    folder.mkdir()
    (folder / "a.csv").write_text(capture(range(3)))
    (folder / "notes.txt").write_text("Remember to rotate the logs.")
    damaged = bytearray(gzip.compress(capture(range(100, 30_000)).encode()))
    damaged[-6] ^= 1
    (folder / "damaged.csv.gz").write_bytes(damaged)
    with Served(configured(data), "--only", "collector") as server:
        once = ["ship", "--url", server.url, "--data", tmp_path / "shipper", "--watch", folder, "--once"]
        first = run(*once, check=False)
        assert first.returncode == 1
        for told in (
            "a.csv: sent 3 rows",
            "notes.txt: there is no perfmon",
            "damaged.csv.gz: the gzip file is damaged",
        ):
            assert told in first.stderr
        assert "a.csv" not in run(*once, check=False).stderr
        ship = start_ship(server.url, "--watch", folder, "--every", "0.1")
        (folder / "a.csv").write_text(capture(range(4)))
        (folder / "b.csv.gz").write_bytes(gzip.compress(capture([7]).encode()))
        # Three samples of one rate are two values.
        (folder / "c.blg").write_bytes(blg.busy_machine(at(), 3))
        wait_for(lambda: count(data) == 15 + 2)
        ship.terminate()
        assert ship.wait(60) == 0


def test_tls_is_verified_and_wrong_settings_are_told_at_once(data, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    configured(data, '[tls]\ncertificate = "both.pem"\nkey = "both.pem"\n')
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(data / "both.pem")
    with Served(data, "--only", "collector") as server:
        ship = ["ship", "--url", server.url, "--data", tmp_path / "shipper"]
        trusting = [*ship, "--ca", tmp_path / "ca.pem"]
        assert "CERTIFICATE_VERIFY_FAILED" in run(*ship, input=capture([0]), check=False).stderr
        wrong = run(*trusting, input=capture([1]), check=False, env={"VDISCOPE_WRITE_TOKEN": "not-this-one"})
        assert "401" in wrong.stderr and "not-this-one" not in wrong.stderr
        run(*trusting, input=capture([2]))
    assert rows(data, "SELECT DISTINCT time FROM samples") == [{"time": at(seconds=40)}]


def test_a_machine_called_localhost_needs_a_name():
    content = capture([0]).replace("esx01", "localhost").encode()
    with pytest.raises(VdiscopeError, match=r"localhost.*--host"):
        assert_same_as_import(content)
    assert_same_as_import(content, host="esx01")


def test_a_watched_folder_sends_what_a_pipe_left(data, tmp_path):
    with Served(configured(data), "--only", "collector") as server:
        ship = ["ship", "--url", server.url, "--data", tmp_path / "shipper"]
    run(*ship, "--wait", 0, input=capture([0]), check=False)
    (tmp_path / "drop").mkdir()
    with Served(data, "--only", "collector", listen=server.url.removeprefix("http://")):
        run(*ship, "--watch", tmp_path / "drop", "--once")
    assert count(data) == 3


def test_a_slow_source_is_held_up_too_when_the_outbox_is_full(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "MOST_BYTES", 100)
    back = threading.Event()
    box = outbox.Outbox(SimpleNamespace(state=tmp_path, url="down", deliver=lambda body, stop: back.wait()))
    box.add(os.urandom(200).hex())
    wait_for(lambda: any(tmp_path.glob("*.lp.gz")))
    adding = threading.Thread(target=box.add, args=["more"], daemon=True)
    adding.start()
    adding.join(0.5)
    assert adding.is_alive()
    back.set()
    adding.join()
    box.close(60)
