"""Two collectors and one job process on one object store, while they and the store fail."""

import itertools
import json
import random
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest
import urllib3

from faults import LONG, cpu, post
from harness import VDISCOPE, Served, at, fill, rows, run, store_live, wait_for
from services import BUCKET
from vdiscope.config.folder import DataFolder
from vdiscope.errors import VdiscopeError
from vdiscope.periods import DAY, HOUR, MINUTE, floor, now
from vdiscope.store.owner import jobs_lock
from vdiscope.store.samples import Samples

HOSTS = 20
OUTAGE_SECONDS = 60 if LONG else 8
BUSY = "[server]\nflush_seconds = 0.5\njob_seconds = 2\n"


class Agents:
    """As Telegraf does, they try the URLs in random order until one answers 204. Batch N is minute N."""

    def __init__(self, addresses):
        self.addresses, self.sent, self.rounds_failed = addresses, 0, 0
        self.start, self._chance = floor(now() - 3 * DAY, HOUR), random.Random(1)

    @contextmanager
    def sending(self):
        stop = threading.Event()
        with ThreadPoolExecutor() as pool:
            sender = pool.submit(self._send, stop)
            try:
                yield
            finally:
                stop.set()
                sender.result()

    def wait_for_more(self, batches):
        target = self.sent + batches
        wait_for(lambda: self.sent >= target)

    def _send(self, stop):
        while not stop.wait(0.05):
            minute = self.start + self.sent * MINUTE
            body = "\n".join(cpu(minute, (self.sent + host) % 70, f"h{host}") for host in range(HOSTS))
            if any(self._taken(address, body) for address in self._chance.sample(self.addresses, 2)):
                # As after an answer that was lost.
                if self.sent % 5 == 0:
                    for address in self.addresses:
                        self._taken(address, body)
                self.sent += 1
            else:
                self.rounds_failed += 1

    def _taken(self, address, body):
        with suppress(urllib3.exceptions.HTTPError):
            return post(address, body).status == 204
        return False

    def totals(self):
        values = [(batch + host) % 70 for batch, host in itertools.product(range(self.sent), range(HOSTS))]
        return [{"count": len(values), "total": sum(values)}]


def address_of(server):
    return server.url.removeprefix("http://")


def assert_exact(data, agents):
    assert rows(data, "SELECT count(*) AS count, sum(value) AS total FROM samples") == agents.totals()
    assert rows(data, "SELECT count(*) AS count, sum(cpu_pct) AS total FROM host_minutes") == agents.totals()


def test_counts_are_exact_after_a_collector_is_killed_and_the_store_is_down(on_s3, seaweed):
    one, other, hub = (on_s3(name, BUSY) for name in ("one", "other", "hub"))
    with ExitStack() as servers:
        jobs = servers.enter_context(Served(hub, "--only", "jobs"))
        first, second = (servers.enter_context(Served(data, "--only", "collector")) for data in (one, other))
        agents = Agents([address_of(first), address_of(second)])
        with agents.sending():
            agents.wait_for_more(600 if LONG else 60)
            first.kill()
            agents.wait_for_more(200 if LONG else 30)
            servers.enter_context(Served(one, "--only", "collector", listen=address_of(first)))
            agents.wait_for_more(200 if LONG else 30)

            seaweed.stop()
            try:
                before, stopped_at = agents.sent, time.monotonic()
                refused = run("sql", "FROM samples", "--data", hub, check=False)
                # Its log now holds acknowledged writes that are nowhere else.
                second.kill()
                servers.enter_context(Served(other, "--only", "collector", listen=address_of(second)))
                time.sleep(max(0, stopped_at + OUTAGE_SECONDS - time.monotonic()))
                acknowledged_meanwhile = agents.sent - before
            finally:
                seaweed.start()
            agents.wait_for_more(30)
        assert refused.returncode == 1 and f"Cannot use the store s3://{BUCKET}/" in refused.stderr
        assert acknowledged_meanwhile > 0 and agents.rounds_failed == 0
        wait_for(lambda: rows(hub, "SELECT count(*) AS n FROM host_minutes") == [{"n": agents.sent * HOSTS}])
        assert_exact(hub, agents)
        # The jobs' folder and both collectors.
        wait_for(lambda: len(rows(hub, "SELECT DISTINCT source FROM health")) == 3)
    assert_exact(hub, agents)
    assert "Traceback" not in "".join(jobs.log)
    # The jobs stopped last, and compacted.
    assert sum(file.rows for file in Samples(DataFolder.at(hub)).files()) == agents.sent * HOSTS


def test_a_segment_that_is_stored_twice_shows_once(on_s3, monkeypatch):
    data, moment = on_s3("data"), now()
    monkeypatch.setattr("harness.now", lambda: moment)
    store_live(data, cpu(at(), 10))
    store_live(data, cpu(at(), 10))
    assert len({file.lowest["arrival"] for file in Samples(DataFolder.at(data)).files()}) == 1
    assert rows(data, "SELECT value FROM samples") == [{"value": 10}]


@pytest.mark.skipif(not LONG, reason="it waits for a lease to lapse")
def test_an_owner_that_stalls_is_taken_over_and_changes_nothing_afterwards(on_s3, seaweed, tmp_path):
    stalling, other = on_s3("stalling"), on_s3("other")

    def minutes(value):
        return "\n".join(cpu(at(minute), value) for minute in range(0, 5000, 10))

    def holder():
        owner = seaweed.client.get_object(Bucket=BUCKET, Key=f"{tmp_path.name}/state/owner.json")
        return json.load(owner["Body"])["holder"]

    fill(other, minutes(10))
    store_live(other, minutes(20))
    with subprocess.Popen(
        [VDISCOPE, "rebuild", "--data", stalling], stderr=subprocess.PIPE, text=True
    ) as first:
        wait_for(holder)
        first.send_signal(signal.SIGSTOP)
        try:
            store_live(other, minutes(30))
            run("rebuild", "--data", other)
        finally:
            first.send_signal(signal.SIGCONT)
        assert "took over the jobs" in first.communicate()[1]
    counted = "SELECT cpu_pct, count(*) AS n FROM host_minutes GROUP BY ALL"
    assert rows(other, counted) == [{"cpu_pct": 30, "n": 500}]


def test_a_commit_prepared_before_a_takeover_is_refused(on_s3, monkeypatch):
    stalling, other = (DataFolder.at(on_s3(name)) for name in ("stalling", "other"))
    store_live(other.root, cpu(at(), 10))
    samples = Samples(stalling)
    lease = samples.storage._lease
    monkeypatch.setattr("vdiscope.store.s3.lease.LAPSE_SECONDS", 0.5)
    monkeypatch.setattr(lease, "_keep_renewing", lambda done: None)
    confirm = lease.confirm

    def stall_after_confirming():
        confirm()
        with jobs_lock(other):
            pass

    with jobs_lock(stalling):
        monkeypatch.setattr(lease, "confirm", stall_after_confirming)
        with pytest.raises(VdiscopeError, match="took over the jobs"):
            samples.commit([], samples.files())
    assert rows(other.root, "SELECT value FROM samples") == [{"value": 10}]


def test_a_folder_with_another_inventory_may_not_work_out_figures(on_s3):
    one, other = on_s3("one"), on_s3("other")
    fill(one, cpu(at(), 10), "host,pool\na,sales\n")
    assert "with another inventory" in run("rebuild", "--data", other, check=False).stderr
    assert rows(other, "SELECT pool FROM host_minutes") == [{"pool": "sales"}]
