"""`poll`, `now`, `forget`, a binary log and the upgrade, on a small input and on one ten times as large.

The upgrade needs `--other`, a command of release 0.1.0, to make its folders.
"""

import subprocess
from functools import partial

from broker import configured
from load import START
from measuring import Result, cpu_of, scratch

from binary_logs import busy_machine
from broker_site import simulated_site
from citrix_mock import CitrixMock
from harness import rows, run
from made_up import windows
from vdiscope.periods import MINUTE, now

TIMES = 10


def prepare(options):
    """The inputs take seconds to make."""


def _cpu(*arguments):
    return cpu_of(partial(run, *arguments))


def _brokered(folder, machines, seed):
    site, data = simulated_site(machines, now(), days=2, seed=seed), folder / "brokered"
    with CitrixMock(site, page_size=1000) as mock:
        yield (
            "poll --once",
            _cpu("poll", "--once", "--data", configured(data, mock), "--out", folder / "page.html"),
        )
    assert len(rows(data, "FROM connections WHERE NOT ok")) == len(site.truth.failures)
    yield "now", _cpu("now", "--data", data)
    person = site.truth.failures[-1].user
    yield "forget", _cpu("forget", "--user", person, "--yes", "--data", data)
    assert not rows(data, f"FROM connections WHERE user_name LIKE '%\\{person}'")


def _binary_log(folder, minutes):
    (folder / "log.blg").write_bytes(busy_machine(START, minutes))
    yield "import of a .blg", _cpu("import", folder / "log.blg", "--data", folder / "binary")
    assert rows(folder / "binary", "SELECT count(*) AS n FROM samples") == [{"n": minutes - 1}]


def _upgrade(folder, hosts, release):
    data, minutes = folder / "old", range(0, 2880, 5)
    lines = (
        windows(f"rds{host}", START + n * MINUTE, users=9, cpu=20) for n in minutes for host in range(hosts)
    )
    (folder / "old.lp").write_text("".join(lines))
    subprocess.run([release, "import", folder / "old.lp", "--data", data], check=True, capture_output=True)
    yield "The upgrade from format 1", _cpu("sql", "FROM host_minutes LIMIT 1", "--data", data)
    assert (data / "format-version").read_text().strip() == "2"
    assert rows(data, "SELECT count(*) AS n FROM host_minutes") == [{"n": hosts * len(minutes)}]


def measure(options):
    taken = []
    for times in (TIMES, 1):
        with scratch(options) as folder:
            old = _upgrade(folder, 50 * times, options.other) if options.other else []
            taken.append(
                dict([*_brokered(folder, 25 * times, options.seed), *_binary_log(folder, 4320 * times), *old])
            )
    for name in taken[0]:
        sizes = (each[name] for each in taken)
        yield Result(f"{name}, {TIMES} times as large", "CPU-s", *sizes, "on the small input", at_most=TIMES)
