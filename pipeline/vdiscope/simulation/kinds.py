"""The kinds of incident. Each turns some dials of the model, and the rest follows from the model."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from vdiscope.simulation.plan import Role, Shape


class Dial(NamedTuple):
    """Its settings at strength 0 and at strength 1, and for a mild fault: just past the published warning."""

    least: float
    most: float
    mild: float | None = None


@dataclass(frozen=True)
class Kind:
    roles: tuple[Role, ...]  # of the machine at fault
    causes: tuple[str, ...]  # the resources that are a true answer to "what is wrong?"
    dials: dict[str, Dial]
    shapes: tuple[Shape, ...] = ("step", "ragged", "ramp", "mild")
    whole_pool: bool = False
    needs: Literal["esxi", "streamed", "ica_latency", "logons", "processes"] | None = None
    lasts: Literal["hours", "until_reboot", "for_good"] = "hours"
    minutes: tuple[int, int] = (30, 240)
    reaches_hypervisors: bool = False  # the counters of the hosts' hypervisors show it too
    # Who can be to blame: programs that a person runs, services, phases of a logon, or the VM itself.
    programs: tuple[str, ...] = ()
    services: tuple[str, ...] = ()
    phases: tuple[str, ...] = ()
    vm: bool = False


HYPERVISOR: tuple[Role, ...] = ("esxi", "hyperv")
HOST: tuple[Role, ...] = ("session-host",)
STEP: tuple[Shape, ...] = ("step",)
LOGON_PHASES = ("profile", "group_policy", "scripts", "shell")
# A load is demand over capacity.
_OVERLOAD = {"hypervisor_load": Dial(0.98, 1.3, 0.86)}
_SLOW_DISK = {"disk_ms": Dial(35, 150, 23)}

KINDS: dict[str, Kind] = {
    "esxi_cpu": Kind(("esxi",), ("cpu",), _OVERLOAD),
    "hyperv_cpu": Kind(("hyperv",), ("cpu",), _OVERLOAD),
    "cpu_runaway": Kind(
        HOST,
        ("cpu",),
        {"guest_load": Dial(0.98, 1.6, 0.87)},
        reaches_hypervisors=True,
        programs=("EXCEL", "chrome", "Acrobat", "msedge"),
        services=("WmiPrvSE", "TiWorker"),
    ),
    "cpu_ready": Kind(
        HOST, ("cpu",), {"ready_pct": Dial(13, 30, 6.5), "costop_pct": Dial(4, 10, 0.5)}, needs="esxi"
    ),
    "esxi_memory": Kind(
        ("esxi",),
        ("memory",),
        {"balloon_share": Dial(0.05, 0.15, 0.02), "swap_in_kbps": Dial(500, 8000, 0)},
        shapes=("step", "ramp", "mild"),
    ),
    "guest_memory": Kind(
        HOST,
        ("memory",),
        {"mem_used_share": Dial(0.97, 0.997, 0.92)},
        shapes=("step", "ramp", "mild"),
        programs=("chrome", "EXCEL", "PBIDesktop"),
    ),
    "hypervisor_storage": Kind(HYPERVISOR, ("storage",), _SLOW_DISK),
    "pool_storage": Kind(HOST, ("storage",), _SLOW_DISK, whole_pool=True, reaches_hypervisors=True),
    "network_drops": Kind(("esxi",), ("network",), {"drop_pct": Dial(1.2, 8, 0.75)}),
    "aspnet_queue": Kind(("web",), ("web",), {"aspnet_queue": Dial(16, 200, 5)}),
    "broker_busy": Kind(
        ("broker",), ("broker",), {"busy_threads": Dial(13, 18, 11), "broker_ms": Dial(4000, 12_000, 1500)}
    ),
    "slow_appv": Kind(HOST, ("appv",), {"launch_slowdown": Dial(2, 9)}, shapes=("step", "ragged", "ramp")),
    "slow_logons": Kind(
        HOST,
        ("logon",),
        {"phase_ms": Dial(50_000, 150_000, 35_000)},
        # Most logons come in its first minutes, so a ramp would slow hardly any.
        shapes=("step", "ragged", "mild"),
        whole_pool=True,
        needs="logons",
        phases=LOGON_PHASES[:3],
    ),
    "ica_latency": Kind(HOST, ("session_network",), {"ica_ms": Dial(350, 900, 170)}, needs="ica_latency"),
    "pvs_cache_full": Kind(
        HOST,
        ("pvs_cache",),
        {"overflow_gb": Dial(30.5, 31.9), "spilled_iops_per_user": Dial(4, 9)},
        STEP,
        needs="streamed",
        lasts="until_reboot",
        reaches_hypervisors=True,
    ),
    "ram_cache_overflow": Kind(
        HOST,
        ("pvs_cache",),
        {"overflow_gb": Dial(1, 4), "spilled_iops_per_user": Dial(4, 11)},
        STEP,
        needs="streamed",
        reaches_hypervisors=True,
    ),
    "vdisk_merge": Kind(("pvs",), ("smb",), {"merge_kbps": Dial(560, 440)}, STEP),
    "silent_agent": Kind(HOST, ("agent",), {"silent": Dial(1, 1)}, STEP),
    "silent_hypervisor": Kind(HYPERVISOR, ("agent",), {"silent": Dial(1, 1)}, STEP),
    "cpu_per_user": Kind(
        HOST,
        ("cpu",),
        {"cpu_growth": Dial(0.22, 0.35)},
        STEP,
        whole_pool=True,
        lasts="for_good",
        reaches_hypervisors=True,
    ),
    # A large VM beside the session hosts takes their CPU, or floods their datastore.
    "noisy_vm": Kind(
        ("server",), ("cpu",), {"guest_load": Dial(1, 1.1, 0.75)}, reaches_hypervisors=True, vm=True
    ),
    "vm_io_flood": Kind(
        ("server",),
        ("storage",),
        {"flood_iops": Dial(3500, 12_000, 2300)},
        needs="esxi",
        reaches_hypervisors=True,
        vm=True,
    ),
    "antivirus_storm": Kind(
        HOST,
        ("storage", "cpu"),
        {"flood_iops": Dial(1200, 3500, 800), "scan_load": Dial(0.2, 0.45, 0.15)},
        whole_pool=True,
        needs="processes",
        reaches_hypervisors=True,
        services=("MsMpEng",),
    ),
    "memory_leak": Kind(
        HOST,
        ("memory",),
        {"leaked_gb": Dial(4, 18)},
        ("ramp",),
        needs="processes",
        minutes=(180, 360),
        programs=("OUTLOOK", "ms-teams"),
        services=("spoolsv", "BrokerAgent"),
    ),
    "handle_leak": Kind(
        HOST,
        ("memory",),
        {"leaked_handles": Dial(40_000, 200_000)},
        ("ramp",),
        needs="processes",
        minutes=(180, 360),
        services=("spoolsv", "PrintIsolationHost"),
    ),
}
