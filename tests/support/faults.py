"""What the tests of faults share."""

import os

import pytest
import urllib3

from harness import TOKENS, WRITE_TOKEN, nanos
from vdiscope.config.settings import Server
from vdiscope.query.views import new_database
from vdiscope.server.children import ChildProcess
from vdiscope.store.samples import Samples

LONG = bool(os.environ.get("VDISCOPE_LONG_TESTS"))
# The server's own notices go to those who get incidents.
NOTICES = '[reports.now]\nkind = "incident"\nto = ["ops@example.com"]\n'


@pytest.fixture
def tokens(monkeypatch):
    for name, token in TOKENS.items():
        monkeypatch.setenv(name, token)


def cpu(time, value, host="a"):
    return f"w,host={host},objectname=Processor,instance=_Total Percent_Processor_Time={value} {nanos(time)}"


def stored(folder, sql="FROM samples"):
    """A query on the samples alone, which starts no search for damage as the views do."""
    with new_database() as connection:
        return connection.sql(f"WITH samples AS ({Samples(folder).select_sql()}) {sql}").pl()


def started(name, folder, address="127.0.0.1:0"):
    """One part of the server with no supervisor, which would pause between restarts."""
    part = ChildProcess(name, folder, address, Server())
    part.launch()
    part.wait_until_ready()
    return part


def acknowledged(server, body):
    try:
        return server.write(body).status == 204
    except urllib3.exceptions.HTTPError:
        return False


def not_ready(server):
    """What `/ready` finds wrong, or an empty text."""
    reply = urllib3.request("GET", f"{server.url}/ready", retries=False, timeout=60)
    return reply.json()["message"] if reply.status == 503 else ""


def post(address, body, **headers):
    return urllib3.request(
        "POST",
        f"http://{address}/api/v2/write",
        body=body,
        headers={"Authorization": f"Token {WRITE_TOKEN}"}
        | {k.replace("_", "-"): v for k, v in headers.items()},
        retries=False,
        timeout=60,
    )
