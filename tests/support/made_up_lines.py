"""Made-up lines, as Telegraf sends them, for the tests of findings, causes and incidents."""

from harness import at, nanos
from vdiscope.config.folder import DataFolder
from vdiscope.ingest.importing import import_file
from vdiscope.store.imports import ImportOptions

GB = 2**30


def sent(minutes, *points):
    return [f"{point} {nanos(at(minute))}" for minute in minutes for point in points]


def store_file(data, name, lines):
    folder = DataFolder.at(data).create()
    path = folder.root / name
    path.write_text("\n".join(lines) + "\n")
    import_file(folder, path, ImportOptions())


def counter(host, name, fields):
    return "w,host={},objectname={} {}".format(host, name.replace(" ", r"\ "), fields)


def sessions(host, count):
    return counter(host, "Terminal Services", f"Active_Sessions={count}")


def cpu(host, percent):
    return counter(host, "Processor,instance=_Total", f"Percent_Processor_Time={percent}")


def disk(host, seconds, iops=50):
    fields = f"Disk_Transfers_persec={iops},Avg._Disk_sec/Transfer={seconds}"
    return counter(host, "PhysicalDisk,instance=0 C:", fields)


def delay(host, ms, session=2):
    return counter(host, f"User Input Delay per Session,instance={session}", f"Max_Input_Delay={ms}")


def process(host, name, percent=0, gb=0.1):
    fields = f"Percent_Processor_Time={percent},Private_Bytes={gb * GB}"
    return counter(host, f"Process,instance={name}", fields)


def listed(host, session, name):
    return f'vdi_session,host={host},session_id={session},station=ICA#{session} user="{name}",state="active"'


def used(host, session, percent=5, gb=1):
    fields = f"Percent_Processor_Time={percent},Working_Set={gb * GB}"
    return counter(host, f"Terminal Services Session,instance=ICA {session}", fields)


def on(vm, parent, ready=0):
    return f"vsphere_vm_cpu,source={vm},esxhostname={parent},cpu=0 ready_summation={ready}i"


def vm_mhz(vm, parent, mhz):
    return f"vsphere_vm_cpu,source={vm},esxhostname={parent},cpu=instance-total usagemhz_average={mhz}"


def esx(host, percent):
    return f"vsphere_host_cpu,source={host},cpu=instance-total usage_average={percent}"


def launch(host, name, seconds):
    return f"vdi_timing,host={host},kind=appv_launch,name={name},cold=false ms={seconds * 1000},ok=true"


def logon(host, person, **phases):
    """The logon takes as long as its phases do together."""
    waits = [("logon", "logon", sum(phases.values())), *(("logon_phase", *each) for each in phases.items())]
    return [
        f'vdi_timing,host={host},kind={kind},name={name} ms={seconds * 1000},ok=true,user="{person}"'
        for kind, name, seconds in waits
    ]
