"""The CPU time of the whole server and of VictoriaMetrics in the same minutes, while agents send the present."""

import json
import time

import psutil
from load import start_live
from measuring import Result, say, scratch
from peers import VictoriaMetrics
from realtime import check_agents, check_log, parts
from running import Fleet

from harness import rows

WARM_UP_SECONDS = 50
# Four cycles of the jobs, and one merge of live files.
SECONDS = 120


def _fleets(options):
    return [Fleet(agents, interval=10, minute=30) for agents in (options.agents // 5, options.agents)]


def prepare(options):
    for fleet in _fleets(options):
        fleet.store(options)


def _cpu(processes):
    return [sum(process.cpu_times()[:4]) for process in processes]


def _side_by_side(options, fleet):
    length = WARM_UP_SECONDS + SECONDS + fleet.interval
    with (
        scratch(options) as folder,
        VictoriaMetrics(options, folder) as peer,
        fleet.served(options) as running,
    ):
        server = running.server
        senders = [
            fleet.start(options, running, length),
            start_live(options, peer.url, hosts=fleet.agents, seconds=length),
        ]
        try:
            time.sleep(fleet.end.timestamp() - running.ahead + WARM_UP_SECONDS - time.time())
            names, processes = zip(*parts(server), (peer.name, psutil.Process(peer.process.pid)), strict=True)
            before = _cpu(processes)
            time.sleep(SECONDS)
            *ours, theirs = used = [new - old for new, old in zip(_cpu(processes), before, strict=True)]
            *our_bytes, their_bytes = (process.memory_info().rss for process in processes)
            # Jobs that fall behind would seem cheap.
            [newest] = rows(server.data, "SELECT epoch(max(time)) AS second FROM host_minutes")
            assert time.time() + running.ahead - newest["second"] < 150, newest
            sent, sent_to_peer = (json.loads(each.communicate()[0]) for each in senders)
        finally:
            for each in senders:
                each.kill()
        say(", ".join(f"{name} {seconds:.1f} CPU-s" for name, seconds in zip(names, used, strict=True)))
        assert not sent["retries"] and not sent_to_peer["retries"]
        peer.check_live(sent_to_peer)
        server.stop()
        check_log(server)
        check_agents(server.data, sent, fleet.agents, fleet.end)
    millions, name = sent["values"] * SECONDS / length / 1e6, f"{fleet.agents:,} agents in real time"
    yield Result(
        f"{name}: whole server",
        "M values/CPU-s",
        millions / sum(ours),
        millions / theirs,
        peer.name,
        at_least=2,
    )
    yield Result(f"{name}: memory", "GB", sum(our_bytes) / 2**30, their_bytes / 2**30, peer.name)


def measure(options):
    for fleet in _fleets(options):
        yield from _side_by_side(options, fleet)
