"""Keeps the fleet's rows true to the machines' rows where no job runs any more, since the samples are gone."""

from vdiscope.definitions.site import Site
from vdiscope.engine.batching import Batcher
from vdiscope.engine.tables import Tables
from vdiscope.model.fleet import fleet_jobs
from vdiscope.periods import Period
from vdiscope.store.declaration import Work


def add_up_again(tables: Tables, site: Site, period: Period) -> None:
    """`period` is whole hours, and the caller holds the jobs' lock."""
    for job in fleet_jobs(site.catalog):
        for window in Batcher(tables, job).windows([period]):
            job.run(Work(job, tables, site, window))
