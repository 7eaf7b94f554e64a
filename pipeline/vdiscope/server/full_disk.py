"""Frees room on a disk that is too full for the jobs' usual tidying, which writes before it deletes."""

import logging
from datetime import datetime

from vdiscope.config import reserve
from vdiscope.engine import retention
from vdiscope.engine.cycle import Jobs
from vdiscope.engine.ledger import Ledger
from vdiscope.periods import ALL_TIME, HOUR, cutoff
from vdiscope.store import damage
from vdiscope.store.owner import jobs_lock
from vdiscope.store.purge import purge

log = logging.getLogger(__name__)


def make_room(jobs: Jobs) -> None:
    folder, samples, kept = jobs.folder, jobs.tables.samples, jobs.site.config.retention
    with jobs_lock(folder):
        purge(folder)
        expired = [file for file in samples.files() if file.period.end <= cutoff(kept.raw_days)]
        until = _derived_until(jobs)
        if ripe := [file for file in expired if file.period.aligned(HOUR).end + HOUR <= until]:
            reserve.draw(folder)
            retention.drop_samples(samples, ripe)
            purge(folder)
        elif expired:
            log.warning("Samples that have passed the retention stay until their figures are worked out.")


def _derived_until(jobs: Jobs) -> datetime:
    """The first moment whose figures are not up to date."""
    ledger = Ledger.load(jobs.folder)
    stored = {file.path: file.period for file in jobs.tables.samples.files()}
    lost = {loss.file.path for loss in damage.losses(jobs.folder)}
    known = ledger.files | stored
    changed = [known[path] for path in (stored.keys() ^ ledger.files.keys()) - lost]
    put_off = [period for each in ledger.backlogs for periods in each.periods.values() for period in periods]
    return min(
        (period.start for period in ledger.recomputable.within(changed + put_off)), default=ALL_TIME.end
    )
