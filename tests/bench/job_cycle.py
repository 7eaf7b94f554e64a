"""The CPU time of one cycle of the jobs after a minute of new data, with a month stored and with a day."""

import statistics
import time

from measuring import Result, scratch
from stores import END, history, long_store, long_store_hosts

from harness import rows, store_live
from vdiscope.config.folder import DataFolder
from vdiscope.engine.cycle import Jobs
from vdiscope.periods import MINUTE

CYCLES = 9


def prepare(options):
    ends = [END + (cycle + 1) * MINUTE for cycle in range(CYCLES)]
    minutes = [history(options, hosts=long_store_hosts(options), days=1 / 1440, end=end) for end in ends]
    return long_store(options, 30), long_store(options, 1), minutes


def _cycle(jobs, minute):
    store_live(jobs.folder.root, minute.texts())
    began = time.process_time()
    jobs.derive()
    jobs.compact()
    return time.process_time() - began


def measure(options):
    stored_month, stored_day, minutes = prepare(options)
    with scratch(options, stored_month) as month, scratch(options, stored_day) as day:
        both = [Jobs(DataFolder.at(data)) for data in (month, day)]
        cycles = [[_cycle(jobs, minute) for jobs in both] for minute in minutes]
        new = f"SELECT time, host, cpu_pct FROM host_minutes WHERE time >= TIMESTAMPTZ '{END}' ORDER BY ALL"
        derived = rows(month, new)
        assert len(derived) == CYCLES * long_store_hosts(options) and derived == rows(day, new)
    medians = map(statistics.median, zip(*cycles, strict=True))
    yield Result("One job cycle, 30 days stored", "CPU-s", *medians, "with 1 day", at_most=1.2)
