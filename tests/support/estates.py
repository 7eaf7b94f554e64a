"""Simulated estates whose limit is known. Nothing here is measured, and nothing comes from the capacity study.

The truth is found by trying each number of VMs and users against the costs that made the counters.
"""

from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from itertools import count

import numpy as np
import polars as pl

from harness import nanos
from made_up import MONDAY, OFFICE, drift, weekdays

LIMITS = [
    ("vm", "memory"),
    ("vm", "cpu"),
    ("hypervisor", "memory"),
    ("hypervisor", "cpu"),
    ("hypervisor", "storage"),
    ("vm", "seats"),
]
DAYS = 14
# The default rules' warning levels.
MOST_CPU, MOST_MEMORY, MOST_MS = 0.8, 0.9, 20


@dataclass(frozen=True)
class Estate:
    name: str
    desktops: bool
    hosts: int
    cores: int
    mhz: int
    host_gb: int
    esxi_gb: float
    vms: int
    vcpus: int
    vm_gb: int
    idle_mhz: float
    user_mhz: float
    idle_gb: float
    user_gb: float
    # The users of one host at which its storage reaches MOST_MS, as a queue does or in a straight line.
    storage_users: float
    queues: bool
    # The peak, as a share of what the limit allows.
    load: float
    add_users: int
    seed: int

    def host_mhz(self, vms, users):
        return 0.02 * self.cores * self.mhz + vms * self.idle_mhz + users * self.user_mhz

    def latency(self, users):
        share = users / self.storage_users
        return 2 / np.maximum(1 - 0.9 * share, 0.02) if self.queues else 2 + (MOST_MS - 2) * share

    @cached_property
    def in_a_vm(self):
        if self.desktops:
            return {("vm", "seats"): 1}
        return {
            ("vm", "cpu"): most(
                lambda n: self.idle_mhz + n * self.user_mhz <= MOST_CPU * self.vcpus * self.mhz
            ),
            ("vm", "memory"): most(lambda n: self.idle_gb + n * self.user_gb <= MOST_MEMORY * self.vm_gb),
        }

    @cached_property
    def vms_that_fit(self):
        return most(lambda n: self.esxi_gb + n * self.vm_gb <= MOST_MEMORY * self.host_gb)

    def allowed(self, vms):
        """The users on one host with so many VMs, by each limit alone."""
        seats = min(self.in_a_vm.values())
        return {limit: vms * users for limit, users in self.in_a_vm.items()} | {
            ("hypervisor", "memory"): self.vms_that_fit * seats if vms > self.vms_that_fit else np.inf,
            ("hypervisor", "cpu"): most(lambda n: self.host_mhz(vms, n) <= MOST_CPU * self.cores * self.mhz),
            ("hypervisor", "storage"): int(self.storage_users),
        }

    @property
    def users_n_plus_1(self):
        return (self.hosts - 1) * min(self.allowed(self.vms).values())

    @property
    def hosts_to_add(self):
        on_a_host = max(min(self.allowed(vms).values()) for vms in range(1, self.vms_that_fit + 1))
        wanted = self.users.sum(axis=(1, 2))[-7 * 24 :].max() + self.add_users
        return next(more for more in count() if (self.hosts + more - 1) * on_a_host >= wanted)

    @cached_property
    def users(self):
        """By hour, host and VM."""
        rng = np.random.default_rng(self.seed)
        peaks = weekdays(DAYS, self.load * min(self.allowed(self.vms).values()) * drift(rng, DAYS, 0.03, 0.3))
        on_a_host = np.outer(peaks, OFFICE).reshape(-1, 1, 1)
        if self.desktops:
            return (
                np.arange(self.vms) < np.rint(on_a_host * drift(rng, (DAYS * 24, self.hosts, 1), 0.04, 0.7))
            ) * 1.0
        return np.rint(on_a_host / self.vms * drift(rng, (DAYS * 24, self.hosts, self.vms), 0.04, 0.7))

    @cached_property
    def counters(self):
        """What a user does varies by 3% from day to day, and by 4% from hour to hour on each VM."""
        rng, users = np.random.default_rng(self.seed + 1), self.users

        def work():
            days = np.repeat(drift(rng, DAYS, 0.03, 0.3), 24)[:, None, None]
            return users * days * drift(rng, users.shape, 0.04, 0.7)

        hour = np.arange(DAYS * 24)[:, None, None] % 24
        # Logons cost as much again as the work of their hour, and a scan runs at night.
        logons = np.maximum(users - np.roll(users, 1, axis=0), 0) * (hour < 9)
        mhz = self.idle_mhz + self.user_mhz * (work() + logons) + 0.2 * self.vcpus * self.mhz * (hour == 2)
        mhz = np.minimum(mhz, self.vcpus * self.mhz)
        used = np.minimum(self.idle_gb + self.user_gb * work(), 0.99 * self.vm_gb)
        host_mhz = np.minimum(self.host_mhz(0, 0) + mhz.sum(axis=2), 0.99 * self.cores * self.mhz)
        latency = self.latency(work().sum(axis=2)) * drift(rng, host_mhz.shape, 0.04, 0.7)
        return mhz, used, host_mhz, latency

    @property
    def consumed_gb(self):
        return min(self.esxi_gb + self.vms * self.vm_gb, 0.98 * self.host_gb)

    @property
    def balloon_gb(self):
        """Half of the estates do not collect it."""
        return self.esxi_gb + self.vms * self.vm_gb - self.consumed_gb if self.seed % 12 < 6 else None

    def hours(self):
        """As rows of `host_hours`."""
        mhz, used, host_mhz, latency = self.counters
        hour, host, vm = (each.ravel() for each in np.indices(mhz.shape))

        def rows(hour, **columns):
            time = pl.lit(MONDAY) + pl.duration(hours=pl.Series(hour))
            return pl.DataFrame(columns).with_columns(time=time, presence=1.0)

        guests = rows(
            hour,
            host=host * self.vms + vm,
            parent_host=host,
            users=self.users.ravel(),
            cpu_mhz=mhz.ravel(),
            cpu_pct=100 * mhz.ravel() / (self.vcpus * self.mhz),
            mem_used_gb=used.ravel(),
            mem_available_gb=self.vm_gb - used.ravel(),
        ).with_columns(
            host=pl.format("vm{}", "host"),
            parent_host=pl.format("esx{}", "parent_host"),
            role=pl.lit("desktop" if self.desktops else "session-host"),
            pool=pl.lit(self.name),
            counts_users=True,
            vcpus=self.vcpus,
            mem_total_gb=self.vm_gb,
        )
        hour, host = (each.ravel() for each in np.indices(host_mhz.shape))
        percent = 100 * host_mhz.ravel() / (self.cores * self.mhz)
        hypervisors = rows(
            hour,
            host=host,
            users=self.users.sum(axis=2).ravel(),
            cpu_mhz=host_mhz.ravel(),
            cpu_pct=percent,
            cpu_pct_nominal=percent,
            disk_latency_ms=latency.ravel(),
        ).with_columns(
            host=pl.format("esx{}", "host"),
            role=pl.lit("esxi"),
            pool=pl.lit("esx*"),
            counts_users=False,
            cpu_cores=self.cores,
            vms=self.vms,
            mem_used_gb=self.consumed_gb,
            mem_total_gb=self.host_gb,
            mem_balloon_gb=pl.lit(self.balloon_gb, pl.Float64),
        )
        return [guests, hypervisors]

    def inventory(self):
        role = "desktop" if self.desktops else "session-host"
        return (
            f"{self.name}-vm*,{self.name},{role},{self.vcpus},\n{self.name}-esx*,,,{self.cores},{self.mhz}\n"
        )

    def agents_lines(self):
        mhz, used, _, _ = self.counters
        return "".join(
            f"win_perf_counters,host={self.name}-vm{host * self.vms + vm},objectname={counter}={value} {time}\n"
            for (hour, host, vm), users in np.ndenumerate(self.users)
            for time in [nanos(MONDAY + timedelta(hours=hour))]
            for counter, value in (
                (r"Terminal\ Services Active_Sessions", users),
                (
                    "Processor,instance=_Total Percent_Processor_Time",
                    100 * mhz[hour, host, vm] / (self.vcpus * self.mhz),
                ),
                ("Memory Available_MBytes", 1024 * (self.vm_gb - used[hour, host, vm])),
                (r"NUMA\ Node\ Memory,instance=_Total Total_MBytes", 1024 * self.vm_gb),
            )
        )

    def vsphere_lines(self):
        mhz, _, host_mhz, latency = self.counters
        lines = []
        for (hour, host), used in np.ndenumerate(host_mhz):
            time, esx = nanos(MONDAY + timedelta(hours=hour)), f"{self.name}-esx{host}"
            tags, ms = f"source={esx},esxhostname={esx}", latency[hour, host]
            lines += [
                f"vsphere_host_cpu,{tags},cpu=instance-total usagemhz_average={used} {time}",
                f"vsphere_host_mem,{tags} consumed_average={self.consumed_gb * 2**20},"
                f"totalCapacity_average={self.host_gb * 1024} {time}",
                f"vsphere_host_datastore,{tags},lun=a numberReadAveraged_average=100,numberWriteAveraged_average=100,"
                f"totalReadLatency_average={ms},totalWriteLatency_average={ms} {time}",
            ]
            if self.balloon_gb is not None:
                lines.append(f"vsphere_host_mem,{tags} vmmemctl_average={self.balloon_gb * 2**20} {time}")
            for vm in range(self.vms):
                name = f"{self.name}-vm{host * self.vms + vm}"
                lines.append(
                    f"vsphere_vm_cpu,source={name},vmname={name},esxhostname={esx},cpu=instance-total "
                    f"usagemhz_average={mhz[hour, host, vm]} {time}"
                )
        return "\n".join(lines) + "\n"


def most(fits):
    """The largest count that `fits`."""
    return next(n for n in count(1) if not fits(n)) - 1


def estate(seed):
    """Its limit is `LIMITS[seed % 6]`, and every other limit allows at least a tenth more."""
    rng, limit = np.random.default_rng(seed), LIMITS[seed % len(LIMITS)]
    desktops = limit[1] == "seats" or (limit[0] == "hypervisor" and rng.random() < 1 / 3)
    while True:
        vm_gb = int(rng.choice([4, 6, 8] if desktops else [24, 32, 48, 64]))
        drawn = Estate(
            name=f"pool{seed}",
            desktops=desktops,
            hosts=int(rng.integers(3, 7)),
            cores=int(rng.choice([16, 20, 24, 32, 48])),
            mhz=int(rng.choice([2200, 2600, 3000])),
            host_gb=int(rng.choice([192, 256, 384, 512])),
            esxi_gb=rng.uniform(4, 12),
            vms=int(rng.integers(20, 60) if desktops else rng.integers(2, 9)),
            vcpus=2 if desktops else int(rng.choice([4, 6, 8])),
            vm_gb=vm_gb,
            idle_mhz=rng.uniform(30, 100) if desktops else rng.uniform(200, 600),
            user_mhz=rng.uniform(300, 1200) if desktops else rng.uniform(150, 600),
            idle_gb=0.4 * vm_gb if desktops else rng.uniform(3, 7),
            user_gb=0.3 * vm_gb if desktops else rng.uniform(0.4, 1.5),
            storage_users=rng.uniform(20, 100) if desktops else rng.uniform(50, 500),
            queues=bool(rng.random() < 0.5),
            load=rng.uniform(0.55, 0.9),
            add_users=int(rng.integers(1, 11) * 50),
            seed=seed,
        )
        (tightest, users), (_, next_users), *_ = sorted(
            drawn.allowed(drawn.vms).items(), key=lambda each: each[1]
        )
        if tightest == limit and next_users >= 1.1 * users and drawn.vms <= 1.4 * drawn.vms_that_fit:
            return drawn
