"""The mock brokers tell the simulator's truth, and behave as a client must expect."""

import base64
import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import polars as pl
import pytest
import requests
import spnego

from broker_site import simulated_site
from broker_slices import ms
from citrix_mock import CitrixMock
from horizon_mock import HorizonMock
from horizon_rows import FAILURE_EVENTS


@pytest.fixture(scope="module")
def site():
    return simulated_site(20, days=3)


@pytest.fixture
def http():
    with requests.Session() as session:
        session.trust_env = False
        yield session


@pytest.fixture
def cloud(site, http):
    with CitrixMock(site, cloud=True, tls=True, page_size=1000) as mock:
        http.verify = str(mock.ca_file)
        customer = mock.credentials["customer"]
        form = mock.credentials | {"grant_type": "client_credentials"}
        token = http.post(f"{mock.url}/cctrustoauth2/{customer}/tokens/clients", data=form).json()
        http.headers["Authorization"] = f"CWSAuth bearer={token['access_token']}"
        http.headers["Citrix-CustomerId"] = customer
        yield mock


@pytest.fixture
def pod(site, http):
    with HorizonMock(site) as mock:
        token = http.post(f"{mock.url}/rest/login", json=mock.credentials).json()["access_token"]
        http.headers["Authorization"] = f"Bearer {token}"
        yield mock


def ask(http, mock, name, **options):
    return http.get(f"{mock.data_url}/{name}", params={f"${key}": value for key, value in options.items()})


def read(http, mock, name, **options):
    page = ask(http, mock, name, **options).json()
    rows = page["value"]
    while "@odata.nextLink" in page:
        page = http.get(page["@odata.nextLink"]).json()
        rows += page["value"]
    return rows


def test_sessions_and_summaries_give_the_true_cost_per_user(site, http, cloud):
    truth = site.truth
    hours = read(http, cloud, "ResourceUtilizationSummary", expand="DesktopGroup($select=Name)")
    cpu = sum(
        h["AvgPercentCpu"] * h["UptimeInMinutes"] for h in hours if h["DesktopGroup"]["Name"] == "wards"
    )
    expand = "Connections,Machine($select=Name;$expand=DesktopGroup($select=Name))"
    connected = timedelta(0)
    for session in read(http, cloud, "Sessions", filter="FailureDate eq null", expand=expand):
        for connection in (
            session["Connections"] if session["Machine"]["DesktopGroup"]["Name"] == "wards" else ()
        ):
            start = max(datetime.fromisoformat(connection["LogOnStartDate"]), truth.start)
            end = datetime.fromisoformat(connection["DisconnectDate"] or truth.end.isoformat())
            connected += max(min(end, truth.summarised_until) - start, timedelta(0))
    per_user = cpu / (connected / timedelta(minutes=1))
    assert per_user == pytest.approx(truth.pools["wards"].cpu_pct_per_user, rel=0.002)


def test_citrix_has_the_true_logons_failures_and_machines(site, http, cloud):
    truth = site.truth
    timed = f"LogOnStartDate ge {truth.start:%FT%TZ} and IsReconnect eq false and (LogOnEndDate ne null)"
    assert len(read(http, cloud, "Connections", filter=timed)) == truth.timed_logons
    failures = read(http, cloud, "ConnectionFailureLogs", expand="User($select=UserName),Machine")
    assert [
        (datetime.fromisoformat(f["FailureDate"]), f["User"]["UserName"], f["Machine"] is None)
        for f in failures
    ] == [(f.time, f.user, f.host is None) for f in truth.failures]
    lost = read(http, cloud, "Machines", filter="FaultState eq 4")
    assert {machine["HostedMachineName"] for machine in lost} == set(truth.unregistered)
    assert truth.slow_phase.mean_ms > 5 * truth.slow_phase.usual_ms


def test_agents_report_the_brokers_own_sessions(site):
    text = b"".join(site.agent_lines(site.end - timedelta(minutes=1), site.end)).decode()
    seen = re.findall(r'^vdi_session,host=(\w+).* user="CORP\\\\user(\d+)".*logon_time=(\d+)i', text, re.M)
    now = ms(site.end) - 60_000
    held = site.sessions.join(site.machines, on="machine").filter(
        pl.col("host").is_in(site.agent_hosts), pl.col("start") <= now, pl.col("logoff") > now
    )
    assert len(seen) > 20
    assert {(host.lower(), int(account), int(time)) for host, account, time in seen} == set(
        held.select("host", "account", pl.col("start") // 1000).iter_rows()
    )
    assert {host.lower() for host in re.findall(r",host=(\w+)", text)} <= set(site.agent_hosts)


def test_a_range_of_dates_has_the_same_rows_in_any_order(site, http, cloud):
    cloud.page_size = 100
    since = f"{site.end - timedelta(hours=3):%FT%TZ}"
    wanted = f"(CollectedDate gt {since} or CollectedDate eq {since}) and PercentCpu gt 3.5"
    by_date = read(http, cloud, "ResourceUtilization", filter=wanted, orderby="CollectedDate,MachineId")
    by_cpu = read(http, cloud, "ResourceUtilization", filter=wanted, orderby="PercentCpu desc")
    count = ask(http, cloud, "ResourceUtilization", filter=wanted, count="true", top=0).json()["@odata.count"]
    assert sorted(by_date, key=lambda row: -row["PercentCpu"]) == by_cpu
    assert len(by_date) == count > 100


def test_a_session_changes_with_the_clock(site, http, cloud):
    last = read(http, cloud, "Sessions", filter="LogOnDuration ne null", orderby="EndDate desc", top=1)[0]
    cloud.now = datetime.fromisoformat(last["StartDate"])
    (first,) = read(http, cloud, "Sessions", filter=f"SessionKey eq {last['SessionKey']}")
    assert (first["EndDate"], first["LogOnDuration"], first["ModifiedDate"]) == (
        None,
        None,
        last["StartDate"],
    )


def test_following_links_misses_rows_that_change_meanwhile(http, cloud):
    everything = {row["SessionKey"] for row in read(http, cloud, "Sessions")}
    cloud.page_size, cloud.churn = 100, 3
    assert {row["SessionKey"] for row in read(http, cloud, "Sessions", orderby="ModifiedDate")} < everything


@pytest.mark.parametrize(
    ("name", "options", "status"),
    [
        ("sessions", {}, 404),
        ("LoadIndexes", {}, 500),
        ("Sessions", {"select": "Hidden"}, 400),
        ("Sessions", {"filter": "StartDate gt '2026-03-01T00:00:00Z'"}, 400),
        ("Connections", {"expand": "Session($expand=Machine($expand=DesktopGroup))"}, 400),
    ],
)
def test_citrix_refuses(http, cloud, name, options, status):
    assert ask(http, cloud, name, **options).status_code == status


def test_the_cloud_takes_one_query_at_a_time_and_its_tokens_expire(http, cloud):
    second = []

    def meanwhile(_):
        with ThreadPoolExecutor() as pool:
            second.append(pool.submit(ask, http, cloud, "Users").result())

    cloud.before_query = meanwhile
    assert ask(http, cloud, "Catalogs").status_code == 200
    assert second[0].json()["parameters"] == [{"name": "retryDelay", "value": "1"}]
    cloud.now += timedelta(hours=1)
    assert ask(http, cloud, "Catalogs").status_code == 401


@pytest.mark.parametrize("protocol", ["ntlm", "negotiate"])
@pytest.mark.parametrize(("password", "status"), [("open sesame", 200), ("wrong", 401)])
def test_a_windows_logon_holds_for_one_connection(site, http, protocol, password, status):
    with CitrixMock(site, older=True) as mock:
        url = f"{mock.data_url}/Catalogs"
        client, challenge = spnego.client("CORP\\monitor", password, protocol=protocol), None
        for _ in range(2):
            header = f"Negotiate {base64.b64encode(client.step(challenge)).decode()}"
            reply = http.get(url, headers={"Authorization": header})
            challenge = base64.b64decode(reply.headers.get("WWW-Authenticate", "").removeprefix("Negotiate"))
        assert reply.status_code == http.get(url).status_code == status
        assert http.get(url, params={"$select": "ZoneName"}).status_code == max(status, 400)
        http.close()
        assert http.get(url).headers["WWW-Authenticate"] == "Negotiate"


def test_horizon_has_the_true_sessions_and_failures(site, http, pod):
    sessions = http.get(f"{pod.url}/rest/inventory/v7/sessions").json()
    assert sum(row["session_state"] == "CONNECTED" for row in sessions) == site.truth.active_users
    assert all(("machine_id" in row) != ("rds_server_id" in row) for row in sessions)
    between = {"type": "Between", "name": "time", "fromValue": ms(site.start), "toValue": ms(site.end)}
    events = http.get(
        f"{pod.url}/rest/external/v1/audit-events", params={"filter": json.dumps(between)}
    ).json()
    kinds = [event["type"] for event in events]
    assert kinds.count("AGENT_CONNECTED") == site.truth.logons
    failed = [kind for kind in kinds if kind in ("BROKER_DESKTOP_LAUNCH_FAILURE", *FAILURE_EVENTS.values())]
    assert len(failed) == len(site.truth.failures)


def test_horizon_pages_and_refuses(http, pod):
    def page(number):
        return http.get(f"{pod.url}/rest/inventory/v2/desktop-pools", params={"page": number, "size": 3})

    assert ["HAS_MORE_RECORDS" in page(number).headers for number in (1, 2)] == [True, False]
    assert page(3).status_code == 400
    pod.fail(1, 429)
    assert page(1).headers["X-Rate-Limit-Retry-After-Seconds"] == "1"
    assert http.get(f"{pod.url}/rest/inventory/v8/sessions").status_code == 404
    refresh = {"refresh_token": next(iter(pod.logins))}
    pod.now += timedelta(minutes=30)
    assert page(1).status_code == 401
    assert list(http.post(f"{pod.url}/rest/refresh", json=refresh).json()) == ["access_token"]
    pod.now += timedelta(hours=8)
    assert http.post(f"{pod.url}/rest/refresh", json=refresh).status_code == 400
    pod.down = True
    with pytest.raises(requests.ConnectionError):
        page(1)
