"""`vdiscope doctor`: what is missing or wrong, each with its fix."""

from collections import defaultdict
from collections.abc import Collection, Iterator

import duckdb

from vdiscope.config.folder import DataFolder
from vdiscope.config.settings import Config
from vdiscope.definitions.inventory import Inventory
from vdiscope.definitions.names import short_name
from vdiscope.definitions.site import Site
from vdiscope.detect.silence import RETIRED_AFTER
from vdiscope.diagnose.checks import Check
from vdiscope.diagnose.doctor_brokers import check_brokers
from vdiscope.diagnose.doctor_hosts import check_hosts
from vdiscope.diagnose.doctor_server import check_ready, check_server, mend_advice
from vdiscope.display import counted, some_of
from vdiscope.engine.cycle import Jobs
from vdiscope.errors import VdiscopeError
from vdiscope.query.views import connect_to
from vdiscope.store.damage import losses
from vdiscope.store.imports import list_imports
from vdiscope.store.samples import Samples

_DEMO = Check("data", "ok", "The demo's machines have no agents, so counters and silence are not checked.")


def examine(folder: DataFolder) -> list[Check]:
    try:
        jobs = Jobs(folder)
    except VdiscopeError as error:
        check = "inventory" if str(error).startswith(str(folder.inventory_file)) else "configuration"
        fix = f"{mend_advice(folder)} Then run `vdiscope doctor` again for the rest."
        return [Check(check, "error", str(error), fix), *check_ready(folder, Config())]
    site = jobs.site
    simulated = folder.demo_marker.exists()
    with connect_to(folder, site) as connection:
        hosts = check_hosts(connection, jobs.tables, site, simulated=simulated)
        namesakes = list(_namesakes(connection, site))
        server = check_server(connection, jobs.tables.health, site.config)
    names = {each.host for each in hosts if each.host}
    if not hosts:
        fix = "Run `vdiscope serve` and set up agents with `vdiscope export telegraf`, or import a file."
        hosts = [Check("data", "warning", f"{folder.root} holds no machine's data.", fix)]
    return [
        *hosts,
        *([_DEMO] if simulated else []),
        *namesakes,
        _inventory(site.inventory, names),
        *_log(folder),
        *_imports(jobs.tables.samples),
        *check_brokers(folder, site.config),
        *server,
    ]


def _namesakes(connection: duckdb.DuckDBPyConnection, site: Site) -> Iterator[Check]:
    found = connection.execute(
        """
        SELECT list(DISTINCT full_name ORDER BY full_name), list(DISTINCT host ORDER BY host) AS hosts
        FROM stored.machine_names
        WHERE time >= (SELECT max(time) FROM stored.machine_names WHERE time <= now()) - $1
        GROUP BY split_part(full_name, '.', 1) HAVING bool_or(is_namesake) AND len(hosts) > 1 ORDER BY hosts
        """,
        [RETIRED_AFTER],
    )
    for names, hosts in [] if site.config.analysis.keep_domains else found.fetchall():
        finding = f"{' and '.join(names)} share a short name, and are kept apart as {' and '.join(hosts)}."
        yield Check("names", "warning", finding, "If they are one machine, make its sources use one name.")


def _inventory(inventory: Inventory, hosts: Collection[str]) -> Check:
    if not inventory.rows:
        return Check("inventory", "ok", "There is none, so roles follow from the counters.")
    by_short_name = defaultdict(list)
    for host in hosts:
        by_short_name[short_name(host)].append(host)
    unused = []
    for row in inventory.rows:
        # The inventory's own matching decides: a row that matches gives the machine its pool.
        alone = Inventory([row.model_copy(update={"pool": "matched"})])
        if not any(alone.machine(host).pool for host in by_short_name.get(short_name(row.host), hosts)):
            unused.append(row.host)
    if not unused:
        return Check("inventory", "ok", f"{counted(len(inventory.rows), 'row')}, and each matches a machine.")
    finding = f"No machine with data in the last week matches {some_of(unused, 20)}."
    return Check("inventory", "warning", finding, "Correct the name, install the agent, or remove the row.")


def _log(folder: DataFolder) -> Iterator[Check]:
    if damaged := sorted(path.name for path in folder.wal.glob("*.damaged")):
        finding = f"Part of the write-ahead log was damaged, so some writes may be lost: {some_of(damaged)}."
        yield Check("log", "warning", finding, f"Check the disk, then delete those files from {folder.wal}.")
    for loss in losses(folder):
        fix = "Check the disk. A file of samples that is copied back from a backup is taken in again."
        yield Check("log", "warning", str(loss), fix)


def _imports(samples: Samples) -> Iterator[Check]:
    if lost := [each.origin for each in list_imports(samples) if each.file is None]:
        finding = f"The file's name and the options, such as --users, are lost for {some_of(lost)}."
        yield Check("imports", "warning", finding, "Check the disk, then import the file again as before.")
