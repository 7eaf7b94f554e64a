"""The machines of a plan, and which hypervisor runs each VM at each minute."""

from dataclasses import dataclass

import numpy as np

from vdiscope.simulation.noise import Array, generator
from vdiscope.simulation.plan import DAY, Plan, Pool, Role, to_minute

NOMINAL_MHZ = 3000
TURBO_MHZ = 3300
DOMAIN = "corp.example"
REBOOT_MINUTES = 5
NEVER = 2**40

# Cores, GB of memory, and seats: the sessions that a machine holds at once.
SIZES: dict[Role, tuple[int, int, int]] = {
    "esxi": (20, 192, 0),
    "hyperv": (20, 256, 0),
    "session-host": (6, 32, 26),
    "desktop": (2, 8, 1),
    "web": (2, 8, 0),
    "broker": (2, 8, 0),
    "pvs": (4, 32, 0),
    "server": (16, 64, 0),
}


@dataclass(frozen=True)
class Machine:
    index: int  # its column in every array
    name: str
    role: Role
    pool: Pool
    home: int  # its usual hypervisor; a hypervisor's is itself

    @property
    def windows_name(self) -> str:
        return self.name.upper()

    @property
    def fqdn(self) -> str:
        return f"{self.name}.{DOMAIN}"

    @property
    def reboot_minute(self) -> int:
        """When a streamed host restarts: between 02:00 and 04:00, when offices are empty."""
        return 120 + self.index * 7 % 115


class Fleet:
    """The machines, with their fixed properties as arrays of one value a machine."""

    def __init__(self, plan: Plan) -> None:
        self.seed = plan.seed
        self.pools = plan.pools
        self.rough = plan.rough
        if not any(SIZES[pool.role][2] for pool in plan.pools):
            raise ValueError("a plan needs a pool of session hosts or desktops")
        self.machines = _machines(plan.pools)
        self.names = np.array([m.name for m in self.machines])
        self.role = np.array([m.role for m in self.machines])
        self.pool = np.array([m.pool.name for m in self.machines])
        self.home = np.array([m.home for m in self.machines])
        self.cores, self.mem_gb, self.seats = np.array([SIZES[m.role] for m in self.machines]).T
        self.is_vm = self.home != np.arange(len(self))
        self.on_esxi = self.role[self.home] == "esxi"
        self.streamed = self.is_vm & np.array([m.pool.streamed for m in self.machines])
        self.nominal_mhz = self.cores * NOMINAL_MHZ
        self.capacity_mhz = np.where(self.role == "esxi", self.cores * TURBO_MHZ, self.nominal_mhz)
        out_from = {outage.host: to_minute(outage.start) for outage in plan.outages}
        self.out_from = np.array([out_from.get(m.name, NEVER) for m in self.machines])
        self.runs_when_out = ~np.isin(self.names, [o.host for o in plan.outages if o.state == "off"])

    def __len__(self) -> int:
        return len(self.machines)

    def vms(self, pool: Pool) -> Array:
        return np.flatnonzero(self.is_vm & (self.pool == pool.name))

    def placement(self, day: int) -> Array:
        """Each machine's hypervisor by minute. On some days two VMs of a pool trade places for hours."""
        parent = np.tile(self.home, (DAY, 1))
        rng = generator(self.seed, "migration", day)
        for pool in self.pools:
            if pool.role == "session-host" and len(pool.hosts) > 1 and rng.random() < 0.7:
                first = rng.integers(len(pool.hosts) - 1)
                pair = self.vms(pool)[first : first + 2]  # neighbours are on different hypervisors
                start = rng.integers(9 * 60, 15 * 60)
                parent[start : start + rng.integers(120, 480), pair] = self.home[pair[::-1]]
        return parent


def _machines(pools: tuple[Pool, ...]) -> list[Machine]:
    found: dict[str, Machine] = {}
    for pool in pools:
        for name in pool.hypervisors:
            found.setdefault(name, Machine(len(found), name, pool.platform, pool, len(found)))
        for position, name in enumerate(pool.hosts):
            if name in found:
                raise ValueError(f"pool {pool.name}: the name {name} is used twice")
            home = found[pool.hypervisors[position % len(pool.hypervisors)]]
            found[name] = Machine(len(found), name, pool.role, pool, home.index)
    return list(found.values())
