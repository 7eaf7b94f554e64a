"""`forget` and `import --undo` leave nothing in any table, nor in any file of the data folder."""

import json

import pyarrow.parquet as pq

from faults import cpu
from flight_client import value
from harness import Served, at, fill, nanos, rows, run
from vdiscope.config.folder import DataFolder
from vdiscope.engine import retention
from vdiscope.engine.cycle import Jobs
from vdiscope.store.opening import storage_of

ANNA, BEN = "CORP\\\\żaneta", "CORP\\\\ben"


def session(minute, number, user):
    time = nanos(at(minute))
    return [
        f'vdi_session,host=a,session_id={number} user="{user}",state="Active",station="rdp",logon_time=1 {time}',
        f"w,host=a,objectname=User\\ Input\\ Delay\\ per\\ Session,instance={number} Max_Input_Delay=3000 {time}",
        f'vdi_timing,host=a,kind=launch,name=Word,session_id={number} user="{user}",ms=900,ok=true {time}',
    ]


def minutes(span):
    return "\n".join(
        line
        for minute in span
        for line in (cpu(at(minute), 99), *session(minute, 2, ANNA), *session(minute, 3, BEN))
    )


def files_with(data, word):
    """Parquet is compressed, so it is searched by its content."""

    def content(path):
        if path.suffix == ".parquet":
            return json.dumps(pq.read_table(path).to_pylist(), default=str, ensure_ascii=False).encode()
        return path.read_bytes()

    files = (
        path
        for path in data.rglob("*")
        if path.is_file() and path.name != "reserve" and path.suffix != ".lock"
    )
    return [path.relative_to(data).as_posix() for path in files if word.encode() in content(path)]


def test_a_person_is_shown_and_then_erased_from_a_running_server_and_its_log(data):
    fill(data, minutes(range(15)))
    (data / "vdiscope.toml").write_text("[server]\nflush_seconds = 3\njob_seconds = 3600\n")
    count = "SELECT count(*) FROM user_minutes WHERE user_name LIKE '%{}'"
    with Served(data, "--only", "collector", "--only", "query", "--only", "jobs") as server:
        asked = run("forget", "--data", data, "--user", "Żaneta", "--format", "json", check=False, input="")
        shown = {(each["table"], each["of"]): each["rows"] for each in json.loads(asked.stdout)}
        assert (asked.returncode, shown["user_minutes", "CORP\\żaneta"], shown["samples", "vdi_session"]) == (
            1,
            15,
            60,
        )
        assert value(server, count.format("żaneta")) == 15

        assert server.write(minutes([15])).status == 204
        run("forget", "--data", data, "--user", "żaneta", "--yes")
        assert (value(server, count.format("żaneta")), value(server, count.format("ben"))) == (0, 16)
        assert value(server, "SELECT count(*) FROM host_minutes WHERE cpu_pct = 99") == 16
    assert files_with(data, "żaneta") == []
    assert files_with(data, "ben")


def test_a_person_is_erased_from_the_log_of_a_server_that_was_killed(data):
    data.mkdir()
    (data / "vdiscope.toml").write_text("[server]\nflush_seconds = 3600\n")
    with Served(data, "--only", "collector") as server:
        assert server.write(minutes(range(2))).status == 204
        server.kill()
    assert [name.partition("/")[0] for name in files_with(data, "żaneta")] == ["wal"]
    run("forget", "--data", data, "--user", "żaneta@corp.example", "--yes")
    assert files_with(data, "żaneta") == []
    assert rows(data, "SELECT user_name, count(*) AS n FROM timings GROUP BY 1") == [
        {"user_name": "CORP\\ben", "n": 2}
    ]


def test_an_import_that_is_undone_leaves_the_disk_at_once(data, tmp_path):
    (wrong := tmp_path / "wrong.lp").write_text(minutes(range(3)), encoding="utf-8")
    fill(data, cpu(at(), 5, host="b"))
    run("import", "--data", data, wrong)
    assert files_with(data, "żaneta")
    with Served(data, "--only", "query") as server:
        assert value(server, "SELECT count(*) FROM user_minutes") == 6
        run("import", "--data", data, "--undo", wrong)
        assert value(server, "SELECT count(*) FROM host_minutes") == 1
    assert files_with(data, "żaneta") == files_with(data, "wrong.lp") == []


def test_a_person_is_erased_from_a_store_on_s3_and_from_its_cache(on_s3):
    data = fill(on_s3("shared"), minutes(range(3)))
    run("forget", "--data", data, "--user", "żaneta", "--yes")
    assert files_with(data, "żaneta") == []
    storage = storage_of(DataFolder.at(data))
    for key in storage.objects.sizes("tables"):
        storage.copy_to(key, data / "bucket" / key)
    assert (files_with(data / "bucket", "żaneta"), bool(files_with(data / "bucket", "ben"))) == ([], True)


def test_findings_and_incidents_that_the_retention_has_frozen_lose_the_name_too(data):
    jobs = Jobs(DataFolder.at(fill(data, minutes(range(15)))))
    assert {"affected_people", "finding_people"} <= {
        name.split("/")[1] for name in files_with(data, "żaneta")
    }
    incidents = rows(data, "SELECT count(*) FROM incidents")
    retention.drop_samples(jobs.tables.samples, jobs.tables.samples.files())
    run("forget", "--data", data, "--user", "żaneta", "--yes")
    assert files_with(data, "żaneta") == []
    assert rows(data, "SELECT count(*) FROM incidents") == incidents
