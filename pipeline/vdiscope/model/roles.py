"""What a day's counters say of a machine's role. A counter that merely exists is the weakest evidence."""

from dataclasses import dataclass
from datetime import timedelta

from vdiscope.definitions.inventory import Role


@dataclass(frozen=True)
class Evidence:
    # As in `sightings`.
    trait: str
    role: Role
    words: str
    # It must show in this many minutes, or in half of those in which the machine was seen.
    minutes: int = 5
    # From its first minute to its last.
    span: timedelta = timedelta(0)


# The strongest comes first.
EVIDENCE = (
    Evidence("brokered session-host", "session-host", "its broker, as a multi-session machine", 1),
    Evidence("brokered desktop", "desktop", "its broker, as a single-session machine", 1),
    Evidence("esxi counters", "esxi", "it has ESXi's counters", 1),
    Evidence("hyperv work", "hyperv", "VMs run on it"),
    # Windows allows two sessions on a server that is no session host, and one on a desktop.
    Evidence("3 sessions", "session-host", "it had more than two sessions"),
    Evidence("broker work", "broker", "its broker served requests"),
    Evidence("pvs work", "pvs", "it streamed vDisks"),
    Evidence("web work", "web", "its web server served requests"),
    Evidence("desktop counters", "desktop", "it has a desktop's counters", 1),
    Evidence("2 sessions", "session-host", "it had two sessions"),
    Evidence("1 session", "desktop", "it had one session, and never more", span=timedelta(hours=1)),
    Evidence("1 session", "session-host", "it had a session"),
    Evidence("hyperv counters", "hyperv", "it has Hyper-V's counters", 1),
    Evidence("broker counters", "broker", "it has a broker's counters", 1),
    Evidence("pvs counters", "pvs", "it has a PVS server's counters", 1),
    Evidence("web counters", "web", "it has a web server's counters", 1),
    Evidence("session-host counters", "session-host", "it counts sessions", 1),
)
