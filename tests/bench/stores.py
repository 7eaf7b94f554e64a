"""Stores of many days: a fleet's catalog counters, once a minute, sent through the write API."""

from datetime import timedelta

from ingest import collect_and_compact
from load import START, bodies, check_stored
from measuring import prepared

from vdiscope.config.folder import DataFolder
from vdiscope.engine.cycle import Jobs

# In the middle of a day and of an hour, as a running server mostly is.
END = START + timedelta(days=30, hours=12, minutes=30)


def history(options, *, hosts, days, end=END, interval=60):
    seconds = round(days * 86400)
    start = end - timedelta(seconds=seconds)
    return bodies(options, hosts=hosts, start=start, seconds=seconds, interval=interval, catalog=True)


def settle(data):
    jobs = Jobs(DataFolder.at(data))
    jobs.derive()
    jobs.tidy()


def store(options, *, hosts, days, interval=60):
    sent = history(options, hosts=hosts, days=days, interval=interval)

    def make(folder):
        data = folder / "data"
        collect_and_compact(data, sent)
        check_stored(data, sent.totals)
        # The peer's queries leave out no minute for having few users.
        (data / "vdiscope.toml").write_text("[analysis]\nmin_users = 1\n")
        settle(data)

    return prepared(options, f"store-{options.seed}-{options.seats}-{hosts}-{days}", make) / "data"


def long_store(options, days):
    """With a fifth of the fleet, so that a month fits a small machine."""
    return store(options, hosts=long_store_hosts(options), days=days)


def long_store_hosts(options):
    return max(options.hosts // 5, 1)
