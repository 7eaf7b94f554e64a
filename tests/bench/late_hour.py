"""The whole server in real time, late in an hour, when a cycle costs most."""

from realtime import check_agents, check_log, watch
from running import Fleet

SECONDS = 180


def _fleet(options):
    return Fleet(options.agents * 5 // 2, interval=20, minute=55)


def prepare(options):
    _fleet(options).store(options)


def measure(options):
    fleet = _fleet(options)
    with fleet.served(options) as running:
        server, agents = running.server, fleet.start(options, running, SECONDS)
        watched = watch(server, agents, int(fleet.end.timestamp()), running.ahead)
        server.stop()
        check_log(server)
        check_agents(server.data, watched.sent, fleet.agents, fleet.end)
    yield from watched.results(f"{fleet.agents:,} agents at {fleet.interval} s, late in an hour", most_gb=4)
