"""A site's own inventory, catalog, rules and baselines, and mistakes in them."""

import gzip
from dataclasses import replace

import pytest

from harness import at, fill, nanos, rows, run
from vdiscope import VdiscopeError
from vdiscope.config.folder import DataFolder
from vdiscope.definitions.inventory import read_inventory
from vdiscope.engine.cycle import Jobs

OWN_METRIC = """
[print_jobs]
unit = "jobs"
about = "Jobs in the site's print queues."
per_user = "print_jobs_per_user"

[[print_jobs.source]]
object = "Print Queue"
counter = "Jobs"
"""
OWN_RULE = """
[printing_stuck]
title = "Printing is stuck"
metric = "print_jobs"
raise_level = 20
clear_level = 5
minutes = 3
source = "Our service desk."
advice = "Restart the spooler."

[cpu_high]
enabled = false
"""


def test_a_site_adds_a_metric_a_rule_and_a_baseline_and_a_rebuild_applies_them_to_history(data):
    points = [
        r"Print\ Queue,instance=a Jobs=30",
        r"Print\ Queue,instance=b Jobs=10",
        "Processor,instance=_Total Percent_Processor_Time=99",
        "PhysicalDisk,instance=_Total Disk_Transfers_persec=400",
    ]
    lines = (f"w,host=rds,objectname={point} {nanos(at(minute))}" for minute in range(20) for point in points)
    fill(data, "\n".join(lines))
    assert [row["rule"] for row in rows(data, "FROM findings")] == ["cpu_high"]
    (data / "catalog.toml").write_text(OWN_METRIC)
    (data / "rules").mkdir()
    (data / "rules" / "printing.toml").write_text(OWN_RULE)
    (data / "baselines.toml").write_text(
        '[our-pilot]\nyear = 2026\nsource = "The pilot"\niops_per_user = 4\n'
    )
    (data / "inventory.csv").write_text("host,baseline,users\nrds,our-pilot,20\n")
    assert rows(data, "SELECT DISTINCT print_jobs FROM host_minutes") == [{"print_jobs": None}]
    run("rebuild", "--data", data)
    assert rows(data, "SELECT print_jobs, print_jobs_per_user FROM host_hours") == [
        {"print_jobs": 40, "print_jobs_per_user": 2}
    ]
    assert rows(data, "SELECT rule, peak, threshold FROM findings ORDER BY 1") == [
        {"rule": "iops_above_baseline", "peak": 20, "threshold": 6},
        {"rule": "printing_stuck", "peak": 40, "threshold": 20},
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "catalog.toml",
            OWN_METRIC.replace("counter =", "conter ="),
            "line 9: print_jobs.source.conter: unknown key",
        ),
        (
            "catalog.toml",
            OWN_METRIC + 'value = "x + y"',
            'line 10: print_jobs.source.value: "y" is not known',
        ),
        ("catalog.toml", OWN_METRIC + 'value = "x +"', "line 10: print_jobs.source.value"),
        (
            "catalog.toml",
            OWN_METRIC + 'skip = "("',
            "line 10: print_jobs.source.skip: not a regular expression",
        ),
        (
            "catalog.toml",
            OWN_METRIC + '\n[[print_jobs.source]]\nformula = "role"',
            "line 12: .* must give a number",
        ),
        (
            "catalog.toml",
            OWN_METRIC.replace("print_jobs]", "host]").replace("print_jobs.", "host."),
            "line 2: host: .*taken",
        ),
        (
            "catalog.toml",
            '\n[[users.source]]\nformula = "iops"\n[[iops.source]]\nformula = "users"',
            "depend on each other",
        ),
        ("catalog.toml", OWN_METRIC.replace("print_jobs_per", "iops_per"), "line 2: print_jobs: .*taken"),
        ("catalog.toml", OWN_METRIC.replace("[print_jobs", "[cpu_pct_peak"), "line 2: cpu_pct_peak: .*taken"),
        ("catalog.toml", '[[iops.source]]\nof_vms = "vcpus"\nvalue = "x / 2"', "line 1: .*value goes with"),
        ("rules.toml", "[cpu_high]\nby_pool = true", "line 1: cpu_high: by_pool goes with"),
        ("catalog.toml", "[broken\n", "line 1"),
        ("rules.toml", OWN_RULE, 'line 4: printing_stuck.metric: host_minutes has no metric "print_jobs"'),
        ("rules.toml", '[cpu_high]\n\nminutes = "ten"', "line 3: cpu_high.minutes: .*integer"),
        ("rules.toml", "\n[cpu_high]\nraise_level = 70", "line 2: cpu_high: .*clear_level"),
        ("rules.toml", '[cpu_high]\nwhen = "usres > 1"', 'line 2: cpu_high.when: "usres" is not known'),
        (
            "baselines.toml",
            '[ours]\nsource = "x"\niops_per_user = "4"',
            "line 3: ours.iops_per_user: a figure is a number",
        ),
        ("vdiscope.toml", "[retention]\nraw_dys = 3", "line 2: retention.raw_dys: unknown key"),
        (
            "vdiscope.toml",
            "[retention]\nraw_days = 30\nderived_days = 7",
            "line 1: retention: derived history outlives",
        ),
        ("inventory.csv", "host,cpu_mhz\n\nesx1,3.0", 'line 3: cpu_mhz "3.0": .*500'),
        ("inventory.csv", "host,role\nesx1,vmware", 'line 2: role "vmware"'),
        ("inventory.csv", "host,baseline\nesx1,dell", 'line 2: no baseline is called "dell"'),
        ("inventory.csv", "host,cores\nesx1,20", 'line 1: the column "cores" is unknown'),
        ("inventory.csv", "host,mem_gb\nesx1,1,5", "line 2: a cell has no column name"),
        ("inventory.csv", "host,cpu_mhz,turbo_mhz\nesx1,3300,3000", "line 2: turbo_mhz is below cpu_mhz"),
    ],
)
def test_a_mistake_is_reported_with_its_file_and_line(data, name, text, message):
    folder = DataFolder.at(data).create()
    (data / name).write_text(text)
    with pytest.raises(VdiscopeError, match=f"{name}.*{message}"):
        Jobs(folder)


CLEAN = "host,role,pool,cpu_mhz,mem_gb\nesx*,hyperv,Büro,3000,1.5\nrds1,session-host,,,\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace(",", ";").replace("1.5", "1,5").replace("3000", "3.000").encode("cp1252"),
        CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r").rstrip().encode("utf-8-sig"),
        ("Our machines, 2026\n\n" + CLEAN.replace("\nrds", "\n,,,,\n\nrds")).encode(),
        CLEAN.replace(",", " , ")
        .replace("cpu_mhz", "CPU MHz")
        .replace("hyperv", "Hyper-V")
        .replace("rds1", "RDS1")
        .encode(),
        CLEAN.replace("3000", '"3,000"').replace("session-host", "Session Host").encode(),
        gzip.compress(CLEAN.encode()),
    ],
)
def test_an_inventory_as_people_save_it_equals_the_clean_one(tmp_path, saved):
    (tmp_path / "saved.csv").write_bytes(saved)
    inventory = read_inventory(tmp_path / "saved.csv", [])
    assert [(row.host, row.role, row.pool, row.cpu_mhz, row.mem_gb) for row in inventory.rows] == [
        ("esx*", "hyperv", "Büro", 3000, 1.5),
        ("rds1", "session-host", None, None, None),
    ]


def test_a_plain_name_goes_before_a_glob_and_each_fills_what_the_other_lacks(tmp_path):
    (tmp_path / "i.csv").write_text("host,pool,cpu_cores\nESX*,all,20\nesx02.corp.example,,32\n*,rest,\n")
    inventory = read_inventory(tmp_path / "i.csv", [])
    found = [(each.pool, each.cpu_cores) for each in map(inventory.machine, ["esx01", "esx02", "web"])]
    assert found == [("all", 20), ("all", 32), ("rest", None)]


def test_a_sites_skip_adds_to_the_built_in_one(data):
    DataFolder.at(data).create()
    (data / "objects.toml").write_text('["Network Interface"]\nskip = "backup"\n')
    lines = (
        rf"w,host=a,objectname=Network\ Interface,instance={name} Bytes_Total_persec=1024 {nanos(at())}"
        for name in ("nic", "backup", "isatap")
    )
    assert rows(fill(data, "\n".join(lines)), "SELECT net_kbps FROM host_minutes") == [{"net_kbps": 1}]


def test_the_packaged_entries_pass_the_checks_that_a_sites_own_must(data):
    jobs = Jobs(DataFolder.at(data).create())
    jobs.check_site()
    broken = {"cpu_high": jobs.site.rules["cpu_high"].model_copy(update={"metric": "cpu_percent"})}
    with pytest.raises(VdiscopeError, match='no metric "cpu_percent"'):
        Jobs(jobs.folder, replace(jobs.site, rules=broken)).check_site()


def test_an_inventory_keeps_peoples_own_columns_and_refuses_those_meant_to_count(tmp_path, caplog):
    (path := tmp_path / "i.csv").write_text('host,Remarks,mem_gb,Owner,#rack\nesx1,"new, on loan",64,IT,7\n')
    inventory = read_inventory(path, [])
    assert inventory.machine("esx1").mem_gb == 64
    assert ['"owner" is not used' in message for message in caplog.messages] == [True]
    path.write_text("host,mem_gb\nesx1,128\n")
    path.write_text(inventory.updated(read_inventory(path, [])).to_csv(), newline="")
    again = read_inventory(path, [])
    assert again.machine("esx1").mem_gb == 128
    assert again.remarks == {"esx1": {"Remarks": "new, on loan", "Owner": "IT", "#rack": "7"}}
    path.write_text("notes,host\n# a comment\n#12 in the rack,esx1\n")
    assert [row.host for row in read_inventory(path, []).rows] == ["esx1"]
    for column, cell in (("pools", "a"), ("ram", "64"), ("host", "b")):
        path.write_text(f"host,{column}\nesx1,{cell}\n")
        with pytest.raises(VdiscopeError, match=f'"{column}" is unknown or repeated'):
            read_inventory(path, [])
