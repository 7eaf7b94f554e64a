"""Counters that imply each row of Dell's write cache study give that row back."""

import pytest

from compare import close_to
from harness import at, fill, nanos, rows

# Citrix XenDesktop and PVS: A Write Cache Performance Study (2014-07-10): users, CPU %, and GB, IOPS and KB/s each.
TABLE = {
    "esxi-standard-disk": (170, 95, 1.2, 5, 109),
    "esxi-standard-ram256": (170, 76, 1.5, 0.4, 113),
    "esxi-standard-ram512": (170, 77, 1.5, 0.3, 124),
    "esxi-enhanced-disk": (110, 86, 2.1, 8, 275),
    "esxi-enhanced-ram256": (110, 72, 2.2, 1.2, 284),
    "esxi-enhanced-ram512": (110, 73, 2.2, 0.2, 286),
    "esxi-professional-disk-thin": (90, 75, 2.5, 9.1, 250),
    "esxi-professional-disk-thick": (90, 79, 2.6, 11.7, 272),
    "esxi-professional-ram256": (90, 61, 2.6, 1.9, 255),
    "esxi-professional-ram512": (90, 64, 2.7, 0.3, 272),
    "hyperv-standard-disk": (170, 92, 1.3, 5.2, 121),
    "hyperv-standard-ram256": (170, 78, 1.5, 0.3, 104),
    "hyperv-standard-ram512": (170, 78, 1.5, 0.2, 110),
    "hyperv-enhanced-disk": (110, 85, 1.7, 9.3, 323),
    "hyperv-enhanced-ram256": (110, 80, 2, 0.8, 275),
    "hyperv-enhanced-ram512": (110, 81, 2.1, 0.4, 273),
    "hyperv-professional-disk-thin": (90, 80, 2.2, 12.3, 306),
    "hyperv-professional-disk-thick": (90, 80, 2.2, 10.5, 308),
    "hyperv-professional-ram256": (90, 80, 2.5, 2.0, 294),
    "hyperv-professional-ram512": (90, 79, 2.7, 1.4, 294),
}
METRICS = ["users", "cpu_pct", "mem_gb_per_user", "iops_per_user", "net_kbps_per_user"]


def counters(host, users, cpu, gb, iops, kbps):
    """The hypervisor's counters, and two VMs that share its users."""
    for vm in (f"{host}-a", f"{host}-b"):
        yield rf"w,host={vm},objectname=Terminal\ Services Active_Sessions={users / 2}"
        if host.startswith("esxi"):
            yield f"vsphere_vm_cpu,source={vm},esxhostname={host},cpu=instance-total usagemhz_average=1i"
        else:
            yield rf"w,host={host},objectname=Hyper-V\ Hypervisor\ Virtual\ Processor,instance={vm}:Hv\ VP\ 0 Percent_Total_Run_Time=1"  # noqa: E501
    reads, writes = iops * users * 0.2, iops * users * 0.8
    if host.startswith("esxi"):
        yield f"vsphere_host_cpu,source={host},cpu=instance-total usagemhz_average={cpu * 660}i"
        yield f"vsphere_host_mem,source={host} consumed_average={gb * users * 2**20}"
        yield f"vsphere_host_disk,source={host},disk=a numberReadAveraged_average={reads},numberWriteAveraged_average={writes}"  # noqa: E501
        yield f"vsphere_host_net,source={host},interface=instance-total usage_average={kbps * users}i"
    else:
        line = f"w,host={host},objectname="
        yield rf"{line}Hyper-V\ Hypervisor\ Logical\ Processor,instance=_Total Percent_Total_Run_Time={cpu}"
        yield f"{line}Memory Available_MBytes={(384 - gb * users) * 1024}"
        yield f"{line}PhysicalDisk,instance=_Total Disk_Reads_persec={reads},Disk_Writes_persec={writes}"
        yield rf"{line}Network\ Interface,instance=nic Bytes_Total_persec={kbps * users * 1024}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    lines = (
        f"{line} {nanos(at(m))}"
        for host, row in TABLE.items()
        for line in counters(host, *row)
        for m in range(40)
    )
    inventory = [f"{host},dell-2014-{host},20,3000,3300,384" for host in TABLE]
    header = "host,baseline,cpu_cores,cpu_mhz,turbo_mhz,mem_gb"
    return fill(tmp_path_factory.mktemp("dell"), "\n".join(lines), "\n".join([header, *inventory]))


def test_the_counters_give_each_row_back(folder):
    hours = rows(folder, f"SELECT host, {', '.join(METRICS)} FROM host_hours WHERE baseline IS NOT NULL")
    assert {row.pop("host"): row for row in hours} == {
        host: close_to(dict(zip(METRICS, row, strict=True))) for host, row in TABLE.items()
    }


def test_the_baselines_hold_each_row(folder):
    figures = rows(
        folder, "SELECT baseline, metric, value, year FROM baselines WHERE baseline LIKE 'dell-2014-%'"
    )
    assert {(row["baseline"], row["metric"], row["value"], row["year"]) for row in figures} == {
        (f"dell-2014-{name}", metric, value, 2014)
        for name, row in TABLE.items()
        for metric, value in zip(METRICS, row, strict=True)
    }


def test_a_host_that_matches_its_baseline_does_not_deviate(folder):
    assert rows(folder, "FROM findings WHERE kind = 'deviation'") == []
    beside = rows(folder, "FROM against_baselines('2026-01-01', '2027-01-01')")
    assert [row["change_pct"] for row in beside] == pytest.approx([0] * 100, abs=1e-9)


def test_a_note_says_where_conditions_differ(folder):
    (row,) = rows(
        folder,
        "FROM against_baselines('2026-01-01', '2027-01-01', named := 'dell-2014-esxi-standard-disk')"
        " WHERE host = 'hyperv-professional-ram512' AND metric = 'iops_per_user'",
    )
    assert row["note"] == (
        "the baseline ran on esxi; the baseline had 170 users, and this had 90; the baseline is from 2014"
    )


def test_a_guest_is_not_compared_with_a_hypervisor_in_silence(folder):
    (row,) = rows(
        folder,
        "FROM against_baselines('2026-01-01', '2027-01-01', named := 'dell-2014-esxi-standard-disk')"
        " WHERE host = 'esxi-standard-disk-a' AND metric = 'iops_per_user'",
    )
    assert row["note"].startswith("the baseline was read at the hypervisor, and this is a guest")
