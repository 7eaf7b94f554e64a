"""A real server on loopback: answers, freshness, clean stops and crashes."""

import gzip
import itertools
import threading
import time

from faults import acknowledged
from harness import Served, at, nanos, rows, run, wait_for

QUICK = "[server]\nflush_seconds = 0.3\njob_seconds = 0.5\n"


def cpu(minute, value):
    return f"w,host=RDS01,objectname=Processor,instance=_Total Percent_Processor_Time={value} {nanos(at(minute))}"


def quick(data):
    data.mkdir()
    (data / "vdiscope.toml").write_text(QUICK)
    return data


def test_a_clean_stop_leaves_everything_up_to_date(data):
    with Served(data) as server:
        body = gzip.compress("\n".join(cpu(minute, 99) for minute in range(12)).encode())
        assert server.write(body, headers={"Content-Encoding": "gzip"}).status == 204
        partial = server.write(f"{cpu(12, 99)}\nbroken line")
        assert (partial.status, "line 2" in partial.json()["message"]) == (400, True)
    assert rows(data, "SELECT count(*) AS n FROM host_minutes") == [{"n": 13}]
    assert rows(data, "SELECT rule, host, ended_at FROM findings") == [
        {"rule": "cpu_high", "host": "rds01", "ended_at": None}
    ]
    assert "Traceback" not in "".join(server.log)


def test_writes_reach_the_views_while_it_runs_and_dead_parts_come_back(data):
    with Served(quick(data)) as server:
        for minute, name in enumerate(["collector", "jobs"]):
            dead = server.part(name)
            dead.kill()
            wait_for(lambda: (part := server.part(name)) and part != dead)  # noqa: B023
            wait_for(lambda: acknowledged(server, cpu(minute, 50)))  # noqa: B023
            wait_for(lambda: len(rows(data, "FROM host_minutes")) == minute + 1)  # noqa: B023


def test_a_second_server_and_a_port_in_use_are_refused(data, tmp_path):
    with Served(data) as server:
        again = run("serve", "--data", data, "--listen", "127.0.0.1:0", check=False)
        address = server.url.removeprefix("http://")
        taken = run(
            "serve", "--data", tmp_path / "other", "--listen", address, "--only", "collector", check=False
        )
    assert (again.returncode, "Another server is running" in again.stderr) == (1, True)
    assert (taken.returncode, f"Cannot take writes on {address}" in taken.stderr) == (1, True)


def test_every_acknowledged_value_is_there_exactly_once_after_kill_9(data):
    quick(data)
    numbers, confirmed = itertools.count(), []

    def send(server):
        while True:
            batch = next(numbers)
            body = "\n".join(f"load,host=h{line} batch={batch}i {nanos(at(0, batch))}" for line in range(50))
            if not acknowledged(server, body):
                return
            confirmed.append(batch)

    for lifetime in (0.2, 0.65, 1.0):
        server, before = Served(data), len(confirmed)
        senders = [threading.Thread(target=send, args=[server]) for _ in range(4)]
        for sender in senders:
            sender.start()
        wait_for(lambda: len(confirmed) > before + 10)  # noqa: B023
        time.sleep(lifetime)
        server.kill()
        for sender in senders:
            sender.join()
    Served(data).stop()

    stored = {
        row["value"]: row["n"] for row in rows(data, "SELECT value, count(*) AS n FROM samples GROUP BY 1")
    }
    assert set(confirmed) <= stored.keys()
    assert set(stored.values()) == {50}
