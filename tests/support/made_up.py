"""Simulated counters with a known truth, for the tests of the studies. Nothing here is measured."""

from datetime import UTC, datetime, timedelta

import numpy as np
from scipy import signal

from harness import nanos
from vdiscope.config.folder import DataFolder
from vdiscope.ingest.importing import import_file
from vdiscope.store.imports import ImportOptions

MONDAY = datetime(2026, 3, 2, tzinfo=UTC)
# The share of the day's peak in each hour of an office day.
OFFICE = np.array([0] * 7 + [0.1, 0.55, 0.9, 1, 1, 0.85, 0.95, 1, 0.9, 0.6, 0.25, 0.1] + [0] * 5)


def add_run(data, name, text):
    folder = DataFolder.at(data).create()
    path = folder.root / "run.txt"
    path.write_text(text)
    import_file(folder, path, ImportOptions(run=name))


def drift(rng, shape, spread, correlation):
    """Factors around 1, each correlated with the one before it along the first axis."""
    shocks = rng.normal(size=shape)
    shocks[1:] *= np.sqrt(1 - correlation**2)
    return 1 + spread * signal.lfilter([1], [1, -correlation], shocks, axis=0)


def office_users(rng, peaks, hosts):
    """A row an hour and a column a host. `peaks` are each day's users on a host."""
    shape = np.outer(peaks, OFFICE).reshape(-1, 1)
    return np.rint(shape * drift(rng, (len(shape), hosts), 0.04, 0.7))


def weekdays(days, peak):
    return np.where(np.arange(days) % 7 < 5, peak, 0.05 * np.asarray(peak))


def windows(host, time, *, users=None, cpu=None, free_gb=None, iops=None, kbps=None, **web):
    """One collection as Telegraf's win_perf_counters sends it."""
    counters = [
        (r"Terminal\ Services", "Active_Sessions", users, 1),
        ("Processor,instance=_Total", "Percent_Processor_Time", cpu, 1),
        ("Memory", "Available_MBytes", free_gb, 1024),
        (r"PhysicalDisk,instance=0\ C:", "Disk_Transfers_persec", iops, 1),
        (r"Network\ Interface,instance=eth0", "Bytes_Total_persec", kbps, 1024),
        (r"Web\ Service,instance=_Total", "Current_Connections", web.get("connections"), 1),
        (r"ASP.NET\ Applications,instance=__Total__", "Requests_In_Application_Queue", web.get("queue"), 1),
    ]
    return "".join(
        f"win_perf_counters,host={host},objectname={name} {field}={float(value) * scale} {nanos(time)}\n"
        for name, field, value, scale in counters
        if value is not None
    )


def hourly(hosts, start=MONDAY, **columns):
    """Two collections an hour, from arrays with a row an hour and a column a host."""
    return "".join(
        windows(
            host,
            start + timedelta(hours=hour, minutes=minute),
            **{name: values[hour, index] for name, values in columns.items()},
        )
        for hour in range(len(columns["users"]))
        for minute in (10, 40)
        for index, host in enumerate(hosts)
    )


def timing(host, time, kind, name, ms, *, tags="", fields="", ok=True):
    return f"vdi_timing,host={host},kind={kind},name={name}{tags} ms={ms},ok={ok}{fields} {nanos(time)}\n"
