"""Polling simulated brokers on loopback. What is expected comes from the rows that the mock holds."""

import json
import logging
import os
import re
import subprocess
import threading
import zlib
from collections import Counter
from contextlib import closing
from datetime import timedelta

import polars as pl
import pytest
import trustme
from filelock import FileLock

from broker_site import END, simulated_site
from broker_slices import ms
from citrix_mock import CLIENT_ID, CLIENT_SECRET, CUSTOMER, CitrixMock
from harness import TOKENS, VDISCOPE, Served, rows, run, run_json, store_live, wait_for
from horizon_mock import HorizonMock
from mock_server import PASSWORD, Reply
from vdiscope.clients.brokers import horizon_api, service
from vdiscope.clients.brokers.destination import Destination
from vdiscope.clients.brokers.poller import Poller
from vdiscope.config.folder import DataFolder
from vdiscope.config.settings import load_config
from vdiscope.diagnose.doctor_brokers import check_brokers
from vdiscope.errors import VdiscopeError
from vdiscope.periods import DAY, HOUR, MINUTE

HOUR_MS = 3_600_000


@pytest.fixture(scope="module")
def site():
    return simulated_site(16, END, days=2)


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(service, "_RETRY_PAUSES_SECONDS", (0, 0))


def configure(data, mock, more="", *, trusted=True):
    data.mkdir(exist_ok=True)
    if getattr(mock, "cloud", False):
        secret = CLIENT_SECRET
        keys = f'kind = "citrix-daas"\ncustomer_id = "{CUSTOMER}"\nclient_id = "{CLIENT_ID}"\nsecret_file = "secret"'
    else:
        secret, kind = PASSWORD, "horizon" if isinstance(mock, HorizonMock) else "citrix"
        keys = f'kind = "{kind}"\nusername = \'CORP\\monitor\'\npassword_file = "secret"'
    authority = f"ca_file = '{mock.ca_file}'" if mock.ca_file and trusted else ""
    (data / "secret").write_text(f"{secret}\n")
    (data / "vdiscope.toml").write_text(f'[brokers.site]\nurl = "{mock.url}"\n{keys}\n{authority}\n{more}')
    return DataFolder.at(data)


class Reader(threading.Event):
    """A poller on the mock's clock, which keeps its lines, and notes its pauses without making them."""

    def __init__(self, data, mock, **options):
        super().__init__()
        self.lines, self.pauses, self.mock = [], [], mock
        folder = configure(data, mock, **options)
        destination = Destination(lambda body: self.lines.extend(body.decode().split("\n")), data / "cursors")
        settings = load_config(folder).brokers["site"]
        self.poller = Poller(folder, "site", settings, destination, self, lambda: mock.now)

    def wait(self, timeout=None):
        self.pauses.append(timeout)

    def poll(self, later=timedelta(0), *, fails=False):
        """The lines of this poll."""
        self.mock.now += later
        before, self.last = len(self.lines), self.poller.poll()
        assert bool(self.last.failures) == fails, self.last.failures
        return self.lines[before:]


def of(measurement, lines):
    return [line for line in lines if line.startswith(f"{measurement},")]


def nanos(lines):
    return sorted(int(line.rpartition(" ")[2]) for line in lines)


def versions(mock, name):
    key = "SessionKey" if name == "Sessions" else "Id"
    return {
        time * 10**6 + (zlib.crc32(each.encode()) if name == "Sessions" else each) % 10**6
        for time, each in mock.frame(name)["ModifiedDate", key].rows()
    }


def times(mock, name, date="CollectedDate"):
    return sorted(time * 10**6 for time in mock.frame(name)[date])


def assert_holds_the_site(mock, lines):
    for name in ("Sessions", "Connections", "ConnectionFailureLogs"):
        assert set() != versions(mock, name) <= set(nanos(of(f"citrix_{name}", lines)))
    for name in {"ResourceUtilization", "SessionMetrics", "MachineMetric"} - mock.missing_sets:
        assert times(mock, name)
        assert not Counter(times(mock, name)) - Counter(nanos(set(of(f"citrix_{name}", lines))))


def asking(mock, name):
    return [query for query in mock.queries if query.path.endswith(f"/{name}")]


def event_ids(lines):
    return sorted(int(re.search(r"[ ,]id=(\d+)i", line)[1]) for line in of("horizon_events", lines))


def wanted_events(mock):
    return mock.events().filter(pl.col("type").str.contains("^(BROKER|AGENT)_"))["id"].to_list()


@pytest.mark.parametrize("cloud", [False, True])
def test_a_first_poll_reads_every_row_once_and_a_second_none(data, site, cloud):
    with CitrixMock(site, cloud=cloud, tls=True, page_size=100 if cloud else 1000) as mock:
        reader = Reader(data, mock)
        lines = reader.poll()
        assert_holds_the_site(mock, lines)
        assert len(set(lines)) == len(lines)
        order = list(dict.fromkeys(line.partition(",")[0] for line in lines))
        assert order[:3] == ["citrix_Machines", "citrix_Sessions", "citrix_Connections"]
        assert lines[-2] == f"vdi_poll,broker=site,host=site done=True {ms(END)}000000"
        assert lines[-1].startswith("vdi_timing,host=site,kind=poll,name=site ok=True,ms=")
        assert len(of("citrix_Machines", lines)) == 16
        # The hour in which the oldest 5-minute row lies was not read in full.
        oldest = times(mock, "ResourceUtilization")[0]
        hours = [time for time in times(mock, "ResourceUtilizationSummary", "SummaryDate") if time <= oldest]
        assert [] != hours == nanos(of("citrix_ResourceUtilizationSummary", lines))
        # A new poller, so only the cursors remember.
        again = Reader(data, mock).poll()
        assert again[:-1] == [*of("citrix_Machines", lines), lines[-2]]


def test_rows_are_stored_as_they_came(data, site):
    odd = 'a "b" \\ c,d=e\nf\\'
    with CitrixMock(site, page_size=1000) as mock:
        mock.edit("Connections", lambda frame: frame.with_columns(ClientName=pl.lit(odd)))
        mock.edit("DesktopGroups", lambda frame: frame.with_columns(Name=pl.col("Name") + ", 1=a\\"))
        store_live(data, "\n".join(Reader(data, mock).poll()))
        connection = mock.frame("Connections").drop_nulls("AuthenticationDuration").row(0, named=True)
        session = mock.frame("Sessions").filter(SessionKey=connection["SessionKey"]).row(0, named=True)
    machine = site.machines.filter(id=session["MachineId"]).row(0, named=True)
    stored = rows(
        data,
        f"""SELECT counter, value, text, host, tags FROM samples WHERE measurement = 'citrix_Connections'
            AND epoch_us(time) = {connection["ModifiedDate"] * 1000 + connection["Id"] // 1000}
            AND tie = {connection["Id"] % 1000}""",
    )
    found = {row["counter"]: row["value"] if row["text"] is None else row["text"] for row in stored}
    assert found.keys() == {"user", *(name for name, value in connection.items() if value is not None)}
    assert found["user"] == "CORP\\" + site.users.filter(account=session["UserId"])["name"].item()
    assert (found["ClientName"], found["IsReconnect"]) == (odd, 0)
    assert found["AuthenticationDuration"] == connection["AuthenticationDuration"]
    assert re.fullmatch(r"2026-03-\d\dT[\d:.]+Z", found["LogOnEndDate"])
    assert stored[0]["host"] == f"{machine['host']}.corp.example"
    assert json.loads(stored[0]["tags"]) == {
        "broker": "site",
        "pool": machine["pool"] + ", 1=a\\",
        "role": machine["role"],
    }


def test_later_polls_write_only_what_is_new_also_if_it_is_late_or_a_clock_is_ahead(data, site):
    def late(frame):
        is_late = pl.col("CollectedDate").is_between(ms(END - 6 * HOUR), ms(END - 5 * HOUR))
        created = pl.when(is_late).then(ms(END - 7 * MINUTE)).otherwise("CreatedDate")
        is_ahead = pl.col("CollectedDate") > ms(END - 10 * MINUTE)
        collected = pl.col("CollectedDate") + is_ahead * HOUR_MS
        return frame.with_columns(collected, CreatedDate=created).filter(
            pl.col("CreatedDate") <= ms(mock.now)
        )

    with CitrixMock(site, cloud=True, page_size=1000) as mock:
        mock.edit("ResourceUtilization", late)
        mock.now = END - 20 * MINUTE
        reader = Reader(data, mock)
        reader.poll()
        later = [line for _ in range(4) for line in reader.poll(5 * MINUTE)]
        assert_holds_the_site(mock, reader.lines)
    assert len(set(reader.lines)) == len(reader.lines)
    assert nanos(of("citrix_ResourceUtilization", later))[0] < ms(END - 5 * HOUR) * 10**6
    assert not of("citrix_ResourceUtilizationSummary", later)


def test_rows_that_change_between_pages_hide_no_other(data, site):
    """All sessions have one date, so the way through them is by count, and each page moves three away."""
    with CitrixMock(site, cloud=True, page_size=20) as mock:
        mock.missing_sets = {"ResourceUtilization", "ResourceUtilizationSummary", "SessionMetrics"}
        mock.edit("Sessions", lambda frame: frame.head(90).with_columns(ModifiedDate=ms(END - HOUR)))
        mock.edit("Connections", lambda frame: frame.head(50))
        keys = set(mock.frame("Sessions")["SessionKey"])
        mock.churn = 3
        lines = of("citrix_Sessions", Reader(data, mock).poll())
    assert len(keys) == 90
    assert {re.search('SessionKey="(.*?)"', line)[1] for line in lines} == keys


@pytest.mark.parametrize("fault", [500, "cut"])
def test_a_fault_in_the_middle_of_a_set_is_tried_again(data, site, fault):
    with CitrixMock(site, page_size=200) as mock:
        mock.before_query = lambda query: len(asking(mock, "SessionMetrics")) == 3 and mock.fail(1, fault)
        assert_holds_the_site(mock, Reader(data, mock).poll())


@pytest.mark.parametrize("name", ["Connections", "ResourceUtilization"])
def test_a_set_that_keeps_failing_goes_on_where_it_was(data, site, name):
    with CitrixMock(site, cloud=True, page_size=200) as mock:
        mock.before_query = lambda query: len(asking(mock, name)) == 8 and mock.broken_sets.add(name)
        reader = Reader(data, mock)
        first = reader.poll(fails=True)
        assert "ok=False" in first[-1]
        assert 0 < len(of(f"citrix_{name}", first)) < len(mock.frame(name))
        assert (
            bool(of("vdi_poll", first)) == bool(of("citrix_SessionMetrics", first)) == (name != "Connections")
        )
        mock.before_query, mock.broken_sets = None, set()
        reader.poll()
        assert_holds_the_site(mock, reader.lines)
        assert len(of(f"citrix_{name}", reader.lines)) <= len(mock.frame(name)) + 16


def test_a_cursor_does_not_pass_lines_that_were_not_acknowledged(data, site):
    class Full(list):
        def extend(self, lines):
            if of("citrix_ResourceUtilization", lines):
                raise VdiscopeError("The disk is full.")
            super().extend(lines)

    with CitrixMock(site, page_size=1000) as mock:
        reader = Reader(data, mock)
        reader.lines = Full()
        with pytest.raises(VdiscopeError, match="full"):
            reader.poll()
        assert_holds_the_site(mock, reader.lines + Reader(data, mock).poll())


def test_after_a_day_down_summaries_fill_the_hours_that_citrix_has_dropped(data, site):
    with CitrixMock(site, cloud=True, page_size=1000) as mock:
        mock.now = went_down = END - DAY - 4 * HOUR
        reader = Reader(data, mock)
        reader.poll()
        mock.down = True
        [line] = reader.poll(5 * MINUTE, fails=True)
        assert "ok=False" in line
        mock.down, mock.now = False, END
        lines = reader.poll()
        assert_holds_the_site(mock, reader.lines)
        hours = times(mock, "ResourceUtilizationSummary", "SummaryDate")
    first, last = (ms(time) // HOUR_MS * HOUR_MS * 10**6 for time in (went_down, END - DAY))
    assert nanos(of("citrix_ResourceUtilizationSummary", lines)) == [
        at for at in hours if first <= at <= last
    ]


def test_an_older_release_gives_what_it_has(data, site):
    with CitrixMock(site, older=True, page_size=1000) as mock:
        mock.missing_fields["ResourceUtilization"] = {"DesktopGroupId", "CreatedDate", "ModifiedDate"}
        lines = Reader(data, mock).poll()
        assert_holds_the_site(mock, lines)
    assert all(",pool=" in line for line in of("citrix_ResourceUtilization", lines))
    assert not [line for line in lines if "ClientPlatform" in line]


def test_citrix_cloud_s_token_is_renewed_and_its_429_waited_out(data, site):
    with CitrixMock(site, cloud=True, page_size=1000) as mock:
        mock.retry_delay = 7
        mock.fail(5, 429, times=2)
        mock.before_query = lambda query: len(mock.queries) == 12 and mock.expire_tokens()
        reader = Reader(data, mock)
        assert_holds_the_site(mock, reader.poll())
        assert [pause for pause in reader.pauses if pause] == [7, 7]
        assert sum(request.method == "POST" for request in mock.requests) == 2
        mock.fail(1, 429, times=1000)
        reader.poll(fails=True)
    assert "too busy" in reader.last.failures[0]


@pytest.mark.parametrize("release", ["2111", "2506"])
def test_horizon_gives_machines_sessions_and_events(data, site, release):
    with HorizonMock(site, release=release, tls=True) as mock:
        mock.now = END - 10 * MINUTE
        reader = Reader(data, mock)
        with closing(reader.poller):
            first, second = reader.poll(), reader.poll(10 * MINUTE)
            assert reader.poll()[:-1] == [line for line in second[:-1] if not of("horizon_events", [line])]
        assert not mock.logins
        assert event_ids(reader.lines) == wanted_events(mock)
    for measurement, role in (("horizon_machines", "desktop"), ("horizon_rds_servers", "session-host")):
        hosts = [re.search(f",host=(.*?),pool=.*,role={role} ", line)[1] for line in of(measurement, second)]
        assert sorted(hosts) == sorted(site.machines.filter(role=role)["host"] + ".corp.example")
    open_now = site.sessions.filter(pl.col("start") <= ms(END), pl.col("logoff") > ms(END))
    found = [
        re.search(r',host=.*instance=(\S+) .*user="(.*?)"', line) for line in of("horizon_sessions", second)
    ]
    assert {each[1]: each[2] for each in found} == {
        key: f"CORP\\\\{name}" for key, name in open_now.join(site.users, on="account")["key", "name"].rows()
    }
    for lines, since in ((first, END - 15 * MINUTE), (second, END - 10 * MINUTE)):
        assert {re.search(r"since=(\d+)", line)[1] for line in of("horizon_sessions", lines)} == {
            f"{ms(since)}"
        }


def test_horizon_s_tokens_429_and_a_day_down(data, site):
    with HorizonMock(site) as mock:
        mock.now, mock.retry_delay = END - DAY - HOUR, 9
        mock.fail(2, 429)
        reader = Reader(data, mock)
        reader.poll()
        reader.poll(HOUR)
        mock.down = True
        reader.poll(fails=True)
        mock.down = False
        reader.poll(DAY)
        assert event_ids(reader.lines) == wanted_events(mock)
    assert [pause for pause in reader.pauses if pause] == [9]
    assert [(request.path, request.status) for request in mock.requests if request.method == "POST"] == [
        ("/rest/login", 200),
        ("/rest/refresh", 200),
        ("/rest/refresh", 400),
        ("/rest/login", 200),
    ]


def test_horizon_s_sessions_that_end_between_pages_hide_no_other(data, site, monkeypatch):
    """After the first page, its first rows go. Others move up onto it, and the last page is past the end."""
    with HorizonMock(site) as mock:
        whole = Reader(data, mock).poll()
        keys = sorted(re.search(r"instance=(\S+)", line)[1] for line in of("horizon_sessions", whole))
        size = len(keys) - 2
        monkeypatch.setattr(horizon_api, "_PAGE_ROWS", size)
        monkeypatch.setattr(horizon_api, "_SECOND_PAGE_ROWS", size - 5)
        listed = mock._list

        def shrinking(request, found, options, **more):
            if request.path.endswith("/sessions") and len(asking(mock, "sessions")) > 2:
                found = found.filter(~pl.col("id").is_in(keys[:2]))
            return listed(request, found, options, **more)

        mock._list = shrinking
        lines = of("horizon_sessions", Reader(data, mock).poll())
        assert 400 in [query.status for query in asking(mock, "sessions")]
    assert sorted(re.search(r"instance=(\S+)", line)[1] for line in lines) == keys


def test_a_pod_without_an_event_database_or_directory_still_gives_sessions(data, site):
    with HorizonMock(site, release="2111") as mock:
        mock.has_event_database, mock.unknown_sids = False, set(site.users["sid"])
        lines = Reader(data, mock).poll()
        checks = list(check_brokers(folder := DataFolder.at(data), load_config(folder)))
    assert {'user="S-1-5-21' in line for line in of("horizon_sessions", lines)} == {True}
    assert [check.status for check in checks] == ["ok", "warning"]
    assert "event database is not configured" in checks[1].finding


BROKERS = [CitrixMock, lambda site, **more: CitrixMock(site, cloud=True, **more), HorizonMock]


@pytest.mark.parametrize("make", BROKERS, ids=["citrix", "daas", "horizon"])
def test_a_wrong_password_is_tried_twice_and_never_logged(data, site, make, caplog):
    caplog.set_level(logging.INFO)
    with make(site) as mock:
        reader = Reader(data, mock)
        right = (data / "secret").read_text()
        (data / "secret").write_text("hunter2")
        reader.poll(fails=True)
        reader.poll(fails=True)
        asked = len(mock.requests)
        reader.poll(fails=True)
        assert len(mock.requests) == asked <= 6
        (data / "secret").write_text(right)
        # An error may quote the request.
        mock.failure = lambda *_: Reply(500, {"you sent": [right.strip(), *getattr(mock, "_tokens", [])]})
        mock.fail(1, 500, times=3)
        reader.poll(fails=True)
    assert "refused the account" in caplog.text and "you sent" in caplog.text
    for secret in ("hunter2", right.strip(), *mock._tokens):
        assert secret not in caplog.text


@pytest.mark.parametrize("make", BROKERS, ids=["citrix", "daas", "horizon"])
def test_nothing_is_sent_to_a_broker_whose_certificate_is_not_trusted(data, site, make):
    with make(site, tls=True) as mock:
        reader = Reader(data, mock, trusted=False)
        reader.poll(fails=True)
    assert "ca_file" in reader.last.failures[0]
    assert not mock.requests


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("https", "http"), "line 1: brokers.site: over http"),
        (("https://", "https://me:hunter2@"), "line 3: brokers.site.url: write it as"),
        (("password_file", "password"), "line 5: brokers.site.password: unknown key"),
        (("CORP\\", ""), "line 4: brokers.site.username: write it as 'DOMAIN\\name'"),
        (('"citrix"', '"citrix-daas"'), "takes no password_file"),
        (("300", "30"), "line 6: brokers.site.interval_seconds"),
        (("site", '"../site"'), "only letters"),
    ],
)
def test_a_mistake_in_the_settings_is_named(tmp_path, change, cause):
    good = """[brokers.site]\nkind = "citrix"\nurl = "https://ddc.invalid"\nusername = 'CORP\\me'
              password_file = "secret"\ninterval_seconds = 300"""
    (tmp_path / "vdiscope.toml").write_text(good.replace(*change))
    with pytest.raises(VdiscopeError) as raised:
        load_config(DataFolder.at(tmp_path))
    assert cause in str(raised.value) and "hunter2" not in str(raised.value)


def test_doctor_says_what_is_switched_off(data, site, monkeypatch):
    def findings():
        return [(check.status, check.finding) for check in check_brokers(folder, load_config(folder))]

    monkeypatch.setattr("vdiscope.diagnose.doctor_brokers.now", lambda: END)
    with CitrixMock(site) as mock:
        folder = configure(data, mock)
        (_, answers), (_, processes) = sound = findings()
        assert {status for status, _ in sound} == {"ok"}
        assert "answers" in answers and "process monitoring is off" in processes
        mock.edit("ResourceUtilization", pl.DataFrame.clear)
        mock.edit("Connections", lambda frame: frame.with_columns(LogOnEndDate=pl.lit(None, pl.Int64)))
        resources, logons = (finding for status, finding in findings() if status == "warning")
        assert "resource monitoring" in resources and "no logon" in logons
        mock.down = True
        [check] = [
            row for row in run_json("doctor", "--data", data, check=False) if row["check"] == "brokers"
        ]
    assert (check["status"], check["finding"]) == ("error", f"site: {mock.url}: the connection failed.")


def stored_counts(data):
    found = rows(
        data,
        "SELECT measurement, count(*) AS n FROM samples WHERE counter IN ('SessionKey', 'PercentCpu') GROUP BY 1",
    )
    return {row["measurement"].removeprefix("citrix_"): row["n"] for row in found}


def stored_events(data):
    found = rows(data, "SELECT value FROM samples WHERE measurement = 'horizon_events' AND counter = 'id'")
    return sorted(row["value"] for row in found)


def held_counts(mock):
    names = ("Sessions", "Connections", "ConnectionFailureLogs", "ResourceUtilization")
    return {name: len(mock.frame(name)) for name in names}


def test_a_poll_that_is_killed_goes_on_where_it_was(data, site, tmp_path):
    page = tmp_path / "report.html"
    with CitrixMock(site, cloud=True, page_size=1000) as mock:
        configure(data, mock)
        mock.broken_sets = set()
        # The command runs on the real clock, by which open sessions would have lasted ever since.
        mock.edit("Sessions", lambda frame: frame.with_columns(pl.col("EndDate").fill_null(ms(END))))
        command = [VDISCOPE, "poll", "--once", "--data", data, "--out", page]
        with subprocess.Popen(command, env=os.environ | TOKENS) as first:
            mock.before_query = lambda query: len(asking(mock, "ResourceUtilization")) == 5 and first.kill()
        assert first.returncode == -9
        mock.before_query, mock.queries = None, []
        done = run(*command[1:])
        assert sum(query.rows for query in asking(mock, "Sessions")) < len(mock.frame("Sessions")) / 2
        assert stored_counts(data) == held_counts(mock)
        # No machine has an agent, and none is blamed for what an agent would send.
        checks = run_json("doctor", "--data", data)
        assert sum(row["check"] == "host" for row in checks) == site.hours["machine"].n_unique()
        assert not {row["check"] for row in checks} & {"counters", "figures", "clock", "silence"}
    assert re.match(r"[\d,]+ values", done.stdout) and page.exists()
    assert CLIENT_SECRET not in done.stdout + done.stderr


def test_without_a_server_poll_runs_a_collector_with_tls_until_it_is_stopped(data, site):
    with HorizonMock(site) as mock:
        folder = configure(data, mock, '[tls]\ncertificate = "own.pem"\nkey = "own.pem"').create()
        # As if a server ran only the jobs.
        (jobs := FileLock(folder.state / "serve-jobs.lock")).acquire()
        trustme.CA().issue_cert("vdiscope.invalid").private_key_and_cert_chain_pem.write_to_path(
            data / "own.pem"
        )
        with subprocess.Popen(
            [VDISCOPE, "poll", "--data", data], stderr=subprocess.PIPE, text=True
        ) as polling:
            first = polling.stderr.readline()
            polling.terminate()
            assert "site: read" in first and polling.stderr.read() == ""
        jobs.release()
        assert polling.returncode == 0 and not mock.logins
        assert stored_events(data) == wanted_events(mock)


def test_the_server_polls_and_takes_another_folder_s_poll(data, site, tmp_path):
    with CitrixMock(site, page_size=1000) as citrix, HorizonMock(site) as horizon:
        folder = configure(data, citrix, "[server]\nflush_seconds = 0.2").create()
        citrix.broken_sets = set()
        another_poller = FileLock(folder.state / "broker-site.lock")
        another_poller.acquire()
        with Served(data, "--only", "collector", "--only", "poll") as server:
            wait_for(lambda: "waiting for another poll" in "".join(server.log))
            assert not citrix.requests
            another_poller.release()
            configure(tmp_path / "branch", horizon)
            run("poll", "--once", "--data", tmp_path / "branch", "--url", server.url)
            wait_for(lambda: "site: read" in "".join(server.log))
        assert stored_counts(data) == held_counts(citrix)
        assert stored_events(data) == wanted_events(horizon)
