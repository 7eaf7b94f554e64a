"""`probe` against local stand-ins for a web server and a Citrix XML broker."""

import base64
import json
import shlex
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from defusedxml import ElementTree

from harness import Served, rows, run, run_json
from vdiscope.clients.targets import Web, broker_targets, ctx1
from vdiscope.errors import VdiscopeError

ACCOUNT = {"VDISCOPE_BROKER_USER": "CORP\\a<b", "VDISCOPE_BROKER_PASSWORD": "hunter2"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, self.headers, body))
        time.sleep(self.server.seconds)
        self.send_response(self.server.status)
        self.send_header("Location", self.server.location)
        self.end_headers()
        self.wfile.write(self.server.answer)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


class PooledServer(HTTPServer):
    request_queue_size = 128

    def __init__(self, threads=4, seconds=0, status=200, answer=b"<ResponseAppData/>", location="/"):
        super().__init__(("127.0.0.1", 0), Handler)
        self.seconds, self.status, self.answer, self.location = seconds, status, answer, location
        self.requests, self.pool = [], ThreadPoolExecutor(threads)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def process_request(self, request, address):
        self.pool.submit(super().process_request, request, address)


@pytest.fixture
def site():
    started = []

    def start(**options):
        started.append(PooledServer(**options))
        return started[-1]

    yield start
    for server in started:
        server.shutdown()
        server.server_close()


def broker_list(tmp_path, *servers):
    lines = [f"Farm {index},127.0.0.1,{server.server_port}\n" for index, server in enumerate(servers)]
    (tmp_path / "brokers.csv").write_text("Farm,Broker,Port\n" + "".join(lines))
    return tmp_path / "brokers.csv"


def test_knee_finds_the_size_of_a_thread_pool_from_a_ramp(data, tmp_path, site):
    target = site(threads=4, seconds=0.25)
    with Served(data) as server:
        ramp = ["--ramp", 10, "--step-seconds", 2, "--url", server.url, "--data", tmp_path / "prober"]
        levels = run_json("probe", target.url, *ramp)
    assert [level["concurrency"] for level in levels] == list(range(1, 11))
    stored = rows(data, "SELECT count(*) AS n FROM timings WHERE ok AND host = '127.0.0.1' AND kind = 'http'")
    # One request, which is not stored, shows that the target is up.
    assert stored[0]["n"] == sum(level["attempts"] for level in levels) == len(target.requests) - 1
    gauge = rows(data, "SELECT DISTINCT value FROM samples WHERE measurement = 'vdi_probe' ORDER BY 1")
    assert [each["value"] for each in gauge] == list(range(1, 11))
    (knee,) = run_json(
        "knee", "--host", "127.0.0.1", "--load", "connections", "--response", "http_ms", "--data", data
    )
    # Five clients are the first to queue for four threads.
    assert knee["reached"] and knee["knee"] in (4, 5)


def test_brokers_urls_and_commands_are_stored_without_their_secrets(data, tmp_path, site):
    good, broken, page = site(seconds=0.05), site(answer=b"<ErrorId>unspecified</ErrorId>"), site()
    sees_no_secret = "import os; assert not {'hunter2', 'test-write-token'} & set(os.environ.values())"
    targets = [
        *(f"{page.url}/Citrix/Store?key=hunter2", "--brokers", broker_list(tmp_path, good, broken)),
        *("--command", shlex.join([sys.executable, "-c", sees_no_secret, "hunter2"])),
    ]
    secrets = ACCOUNT | {"VDISCOPE_HTTP_USER": "web", "VDISCOPE_HTTP_PASSWORD": "hunter2"}
    with Served(data) as server:
        sending = ["--url", server.url, "--data", tmp_path / "prober", "--every", 0.1, "--count", 2]
        done = run("probe", *targets, *sending, env=secrets)
    timings = rows(
        data, "SELECT kind, name, ok, count(*) AS n, min(ms) AS ms FROM timings GROUP BY ALL ORDER BY ALL"
    )
    assert [(each["kind"], each["ok"], each["n"]) for each in timings] == [
        ("broker", True, 2),
        ("broker", False, 2),
        ("command", True, 2),
        ("http", True, 2),
    ]
    assert (timings[0]["name"], timings[3]["name"]) == ("Farm 0", f"{page.url}/Citrix/Store")
    assert timings[0]["ms"] >= 50
    told = done.stdout + done.stderr + str(rows(data, "FROM samples"))
    assert "hunter2" not in told and ctx1("hunter2") not in told
    path, headers, body = good.requests[0]
    assert (path, headers["Content-Type"], headers["Authorization"]) == (
        "/scripts/wpnbr.dll",
        "text/xml",
        None,
    )
    credentials = ElementTree.fromstring(body).find("RequestAppData/Credentials")
    assert [each.text for each in credentials] == ["a<b", ctx1("hunter2"), "CORP"]
    path, headers, _ = page.requests[0]
    assert path.endswith("?key=hunter2")
    assert headers["Authorization"] == "Basic " + base64.b64encode(b"web:hunter2").decode()


def test_a_password_is_spelled_as_citrix_spells_it():
    # P is 50 00 and a is 61 00. Each is combined with A5 and the byte before: F5 50 94 31.
    assert ctx1("Pa") == "PFFAJEDB"


def test_a_refused_account_is_tried_only_once(tmp_path, site):
    brokers = [site(answer=b"<ErrorId>failed-credentials</ErrorId>") for _ in range(2)]
    done = run(
        "probe", "--brokers", broker_list(tmp_path, *brokers), "--every", 0.1, env=ACCOUNT, check=False
    )
    assert done.returncode == 1 and "so as not to lock it" in done.stderr
    assert [len(each.requests) for each in brokers] == [1, 0]


def test_only_named_targets_and_proxies_are_reached(site):
    other = site()
    moved = site(status=302, location=other.url)
    proxies = dict.fromkeys(("http_proxy", "HTTP_PROXY", "ALL_PROXY"), other.url) | {
        "no_proxy": "",
        "NO_PROXY": "",
    }
    done = run("probe", moved.url, "--format", "json", env=proxies, check=False)
    assert (done.returncode, json.loads(done.stdout)[0]["last_failure"]) == (1, "status 302, a redirect")
    assert (len(moved.requests), other.requests) == (1, [])
    run("probe", moved.url, "--proxy", other.url)
    assert [path for path, _, _ in other.requests] == [moved.url]


def test_a_timeout_is_a_failure_and_no_time(site):
    sleeper = shlex.join([sys.executable, "-c", "import time; time.sleep(600)"])
    done = run(
        "probe", site(seconds=2).url, "--command", sleeper, "--timeout", 0.2, "--format", "json", check=False
    )
    assert [(each["last_failure"], each["median_ms"]) for each in json.loads(done.stdout)] == [
        ("timed out", None)
    ] * 2


def test_a_ramp_of_a_sound_target_logs_no_warning(site):
    log = run("probe", site(seconds=0.05).url, "--ramp", 4, "--step", 4, "--step-seconds", 1).stderr
    assert "4 at once" in log
    assert "WARNING" not in log


def test_a_failing_target_is_not_ramped(site):
    target = site(status=500)
    assert "fails with no load (status 500)" in run("probe", target.url, "--ramp", 50, check=False).stderr
    assert len(target.requests) == 1


@pytest.mark.parametrize(
    "text",
    [
        "Farm,Broker,Port\nMain,xml01,8080",
        '\ufeffOur brokers\r\n\r\n"port"; "BROKER"; "farm"\r\n8080; xml01 ;Main\r\n;;\r\n',
        "#TYPE Selected.Object\nFarm\tBroker\tPort\tNote\nMain\txml01\t8080\tnew\n# Old\txml00\t80\n",
    ],
)
def test_a_broker_list_is_read_as_people_save_it(tmp_path, text):
    (tmp_path / "list").write_text(text, encoding="utf-8", newline="")
    targets = broker_targets(tmp_path / "list", Web(1, None, None))
    assert [(each.host, each.name) for each in targets] == [("xml01", "Main")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Main,xml01,80", "needs the header"),
        ("Farm,Broker,Port\nMain,xml01,eighty", "line 2: Port"),
        ("Farm,Broker,Port\n\nMain,a@xml01/b,80", "line 3: expected"),
    ],
)
def test_a_bad_broker_list_is_refused(tmp_path, text, cause):
    (tmp_path / "list").write_text(text)
    with pytest.raises(VdiscopeError, match=cause):
        broker_targets(tmp_path / "list", Web(1, None, None))
