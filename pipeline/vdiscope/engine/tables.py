"""Every table of a data folder, from the jobs' declarations. The views in `sql/` say what the columns mean."""

from graphlib import TopologicalSorter

from vdiscope.config.folder import DataFolder
from vdiscope.definitions.site import Site
from vdiscope.detect.jobs import detect_jobs
from vdiscope.detect.leaks import leak_jobs
from vdiscope.detect.notification_job import NOTIFICATIONS
from vdiscope.model.brokers.jobs import BROKER_JOBS
from vdiscope.model.changes import CHANGES
from vdiscope.model.fleet import fleet_jobs
from vdiscope.model.jobs import model_jobs
from vdiscope.model.process_job import process_job
from vdiscope.store.declaration import LOGIC, SAMPLES, Job, Output, columns
from vdiscope.store.samples import Samples
from vdiscope.store.table import Table

# The server notes it, so it alone cannot be worked out again.
_HEALTH = Output("health", columns(times="time", texts="metric source", numbers="value"))


class Tables(dict[str, Table]):
    """`engine.upgrade.open_tables` gives these in the present format."""

    def __init__(self, folder: DataFolder, site: Site) -> None:
        # Each comes after those whose tables it reads.
        self.jobs = _in_order(
            [
                *BROKER_JOBS,
                *model_jobs(site),
                *fleet_jobs(site.catalog),
                CHANGES,
                process_job(site),
                *leak_jobs(),
                *detect_jobs(site),
                NOTIFICATIONS,
            ]
        )
        self.outputs = {each.name: each for job in self.jobs for each in job.outputs} | {"health": _HEALTH}
        self.samples = Samples(folder)
        self.derived = [
            Table(folder, name, {**each.columns, LOGIC: "long"}) for name, each in self.outputs.items()
        ]
        super().__init__({table.name: table for table in (self.samples, *self.derived)})
        self.health = self["health"]


def _in_order(jobs: list[Job]) -> list[Job]:
    makers = {SAMPLES: set[str]()}
    for job in jobs:
        for output in job.outputs:
            makers.setdefault(output.name, set()).add(job.name)
    graph = {
        job.name: sorted(name for table in (*job.inputs, *job.looks_up) for name in makers[table])
        for job in jobs
    }
    by_name = {job.name: job for job in jobs}
    return [by_name[name] for name in TopologicalSorter(graph).static_order()]
