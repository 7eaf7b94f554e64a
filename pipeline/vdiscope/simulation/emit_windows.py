"""What the agent inside a Windows machine sends: win_perf_counters and the PVS cache helper."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from vdiscope.simulation import traffic
from vdiscope.simulation.model import State
from vdiscope.simulation.noise import Array
from vdiscope.simulation.protocol import GB, Points, series_key, whole

CACHE_SPACE_GB = 32  # free on the cache drive after a restart
EMPTY_OVERFLOW_BYTES = 4 * 2**20
MERGE_WRITE_BYTES = 512
SYSTEM_SESSIONS = 2  # Windows counts them as inactive


def emit(state: State) -> Iterator[pl.Series]:
    for source in (_system, _session_totals, _pvs_cache, _web, _broker, _vdisk_store):
        yield from source(state)


def _agents(state: State, role: str) -> Points:
    return Points(state, state["agent_reports"] & (state.fleet.role == role))


def _glitched(state: State, name: str, values: Array, wrong: float) -> Array:
    """A lone reading that is far from the truth, as after a counter wraps or a VM is paused."""
    return np.where(state[f"{name}_glitch"], wrong, values)


def _system(state: State) -> Iterator[pl.Series]:
    fleet = state.fleet
    points = Points(state, state["agent_reports"])
    # On a Hyper-V host, Processor sees only the root partition, which stays nearly idle.
    cpu = np.where(fleet.is_vm, state["cpu_pct"], 1.5 + 0.03 * state["cpu_pct"])
    yield points.counters(
        "win_cpu",
        "Processor",
        "_Total",
        {"% Processor Time": _glitched(state, "cpu", cpu.round(2), 2**32 - 1)},
    )
    load = state["guest_load"]
    queue = np.rint(fleet.cores * (np.minimum(load, 1) ** 4 + 16 * np.clip(load - 0.9, 0, 0.8)))
    yield points.counters("win_system", "System", "", {"Processor Queue Length": queue})
    memory = {
        "Available MBytes": _glitched(
            state, "memory", np.rint((fleet.mem_gb - state["mem_used_gb"]) * 1024), 0
        ),
        "% Committed Bytes In Use": state["committed_pct"].round(2),
        "Pool Nonpaged Bytes": np.rint((0.15 + state["ram_cache_gb"]) * GB / 4096) * 4096,
        "Pages Input/sec": state["pages_in"].round(1),
    }
    yield points.counters("win_mem", "Memory", "", memory)
    disk = traffic.disk(state)
    disk_counters = {
        "Disk Reads/sec": disk.reads.round(2),
        "Disk Writes/sec": disk.writes.round(2),
        "Avg. Disk sec/Read": _glitched(state, "disk", disk.read_ms / 1000, 429.5),
        "Avg. Disk sec/Write": disk.write_ms / 1000,
    }
    if fleet.rough:  # Little's law
        disk_counters["Avg. Disk Queue Length"] = (state["iops"] * state["disk_ms"] / 1000).round(3)
    yield points.counters("win_diskio", "PhysicalDisk", "0 C:", disk_counters)
    # Agents are configured unevenly: with `Instances = ["*"]` alone, Telegraf leaves the total out.
    with_total = Points(state, state["agent_reports"] & (np.arange(len(fleet)) % 2 == 0))
    yield with_total.counters("win_diskio", "PhysicalDisk", "_Total", disk_counters)
    received, sent = traffic.received_and_sent_kbps(state)
    network = {
        "Bytes Received/sec": np.rint(received * 1024),
        "Bytes Sent/sec": np.rint(sent * 1024),
        "Current Bandwidth": np.array(10e9),
    }
    for adapter, where in (
        ("vmxnet3 Ethernet Adapter", fleet.on_esxi),
        ("Microsoft Hyper-V Network Adapter", ~fleet.on_esxi & fleet.is_vm),
        ("Intel[R] Ethernet 10G 2P X520 Adapter", ~fleet.is_vm),
    ):
        fitted = Points(state, state["agent_reports"] & where)
        yield fitted.counters("win_net", "Network Interface", adapter, network)


def _session_totals(state: State) -> Iterator[pl.Series]:
    points = Points(state, state["agent_reports"] & (state.fleet.seats > 0))
    counts = {
        "Active Sessions": _glitched(state, "sessions", state["users"], 2**32 - 1),
        "Inactive Sessions": state["disconnected"] + SYSTEM_SESSIONS,
    }
    yield points.counters("win_sessions", "Terminal Services", "", counts)


def _pvs_cache(state: State) -> Iterator[pl.Series]:
    overflow = whole(state["overflow_gb"] * GB) + EMPTY_OVERFLOW_BYTES
    yield Points(state, state["agent_reports"] & state.fleet.streamed).lines(
        lambda machine, _: series_key("vdi_pvs_cache", host=machine.windows_name),
        {"overflow_bytes": overflow, "free_bytes": np.maximum(CACHE_SPACE_GB * GB - overflow, 0)},
    )


def _web(state: State) -> Iterator[pl.Series]:
    points = _agents(state, "web")
    queue = state["aspnet_queue"]
    application = {
        "Requests In Application Queue": queue,
        "Request Execution Time": np.rint(state["request_run_ms"]),
    }
    for instance in ("__Total__", "_LM_W3SVC_1_ROOT_Citrix_XenApp"):
        yield points.counters("win_aspnet_app", "ASP.NET Applications", instance, application)
    runtime = {"Requests Queued": queue, "Request Wait Time": np.rint(state["request_wait_ms"])}
    yield points.counters("win_aspnet", "ASP.NET", "", runtime)
    yield points.counters(
        "win_websvc", "Web Service", "_Total", {"Current Connections": state["connections"]}
    )


def _broker(state: State) -> Iterator[pl.Series]:
    threads = {"Number of busy XML threads": state["busy_threads"]}
    yield _agents(state, "broker").counters("win_broker", "Citrix MetaFrame Presentation Server", "", threads)


def _vdisk_store(state: State) -> Iterator[pl.Series]:
    written = state["merge_kbps"] * 1024
    requests = written / MERGE_WRITE_BYTES
    share = {
        "Read Bytes/sec": np.rint(state["vdisk_read_kbps"] * 1024),
        "Write Bytes/sec": np.rint(written),
        "Write Requests/sec": requests.round(2),
        "Avg. sec/Write": (requests > 0) / np.maximum(requests, 1),  # a merge has one write in flight
    }
    points = _agents(state, "pvs")
    for instance in (r"\files01\vdisks", "_Total"):
        yield points.counters("win_smb", "SMB Client Shares", instance, share)
