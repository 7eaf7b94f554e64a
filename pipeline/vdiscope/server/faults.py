"""What keeps a running server from being ready. `/ready`, `doctor` and the server's notices all rest on this."""

from collections.abc import Mapping
from dataclasses import dataclass

from vdiscope.config.settings import Server as Settings

DISK_FULL = "the disk of the data folder is full"
_READ_THE_LOG = "Read the server's log."


@dataclass(frozen=True)
class Fault:
    """`text` names no host, user or path, since `/ready` needs no token."""

    key: str
    text: str
    fix: str


def faults(status: Mapping[str, float], settings: Settings, present: float) -> list[Fault]:
    """`status` is what the parts and their supervisor have published, and `present` is in Unix time."""
    found = [
        Fault(name, f"the {name.removesuffix('_up')} process is not running", _READ_THE_LOG)
        for name, value in status.items()
        if name.endswith("_up") and not value
    ]
    allowed = max(settings.stale_seconds, 3 * settings.job_seconds)
    if "collector_up" in status and (unstored := status.get("store_lag_seconds", 0)) > allowed:
        text = f"writes have been waiting in the log for {_length(unstored)}, since they cannot be stored"
        found.append(Fault("store", text, _READ_THE_LOG))
    if started := status.get("jobs_served_since_seconds"):
        current_at = status.get("jobs_noted_at_seconds", 0) - status.get("job_lag_seconds", 0)
        # After a stop the jobs get the same time to catch up.
        if (stale := present - max(current_at, started)) > allowed:
            text = f"the figures and findings have not been brought up to date for {_length(stale)}"
            found.append(Fault("jobs", text, f"If no import or rebuild is running: {_READ_THE_LOG.lower()}"))
    return found


def _length(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"
