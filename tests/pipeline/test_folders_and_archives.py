"""Folders, globs and archives stand for the files in them."""

import gzip
import io
import os
import tarfile
import zipfile
from pathlib import Path

import pytest

import binary_logs as blg
from harness import at, rows, run, run_json
from vdiscope.ingest import gathering
from vdiscope.ingest.gathering import Refusal, gather


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def tarred(files):
    """A text stands for a link to that path."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
                archive.addfile(member)
            else:
                member.size, member.mtime = len(content), 1_772_359_200
                archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


@pytest.fixture
def gathered(tmp_path, monkeypatch):
    """Writes files, and gives each label that the argument stands for, with its content or its refusal."""
    monkeypatch.chdir(tmp_path)

    def gathered(argument, files):
        for name, content in files.items():
            Path(name).parent.mkdir(exist_ok=True, parents=True)
            Path(name).write_bytes(content)
        return {
            each.label.replace(os.sep, "/"): each.cause
            if isinstance(each, Refusal)
            else each.path.read_bytes()
            for each in gather(Path(argument), Path("logs/vdiscope-data"))
        }

    return gathered


def test_a_folder_and_a_glob_give_each_file_once(gathered):
    files = {"logs/a.csv": b"a", "logs/day 2/b.csv": b"b", "logs/c[1].txt": b"c"}
    assert gathered("logs", files | {"logs/vdiscope-data/inventory.csv": b""}) == files
    assert gathered("logs/**/[ab].csv", {}) == {"logs/a.csv": b"a", "logs/day 2/b.csv": b"b"}
    assert gathered("logs/c[1].txt", {}) == {"logs/c[1].txt": b"c"}
    assert gathered("logs/**", {}) == files


def test_archives_are_told_by_content_and_opened_three_deep(gathered):
    log, text, workbook = (
        blg.busy_machine(at(), 2),
        gzip.compress(b"text"),
        zipped({"[Content_Types].xml": b""}),
    )
    inner = gzip.compress(
        tarred({"./a.blg.gz": gzip.compress(log), "z": zipped({"b": b"b", "deep": zipped({"c": b"c"})})})
    )
    assert gathered(
        "sent", {"sent": zipped({"in.tgz": inner, "t.gz": text, "w.xlsx": workbook, "dir/": b""})}
    ) == {
        "sent/in.tgz/a.blg.gz": log,
        "sent/in.tgz/z/b": b"b",
        "sent/in.tgz/z/deep": "archives may lie only 3 deep. Unpack the outer ones.",
        "sent/t.gz": text,
        "sent/w.xlsx": workbook,
    }


def test_an_archive_writes_nothing_where_it_says_and_follows_no_link(tmp_path):
    (secret := tmp_path / "other").write_bytes(b"kept")
    (path := tmp_path / "a.tar").write_bytes(tarred({str(secret): b"1", "../..": b"2", "link": str(secret)}))
    seen = [(each.path, each.path.read_bytes(), each.path.stat().st_mtime) for each in gather(path, tmp_path)]
    assert [rest for _, *rest in seen] == [[b"1", 1_772_359_200], [b"2", 1_772_359_200]]
    assert (secret.read_bytes(), any(each.exists() for each, *_ in seen)) == (b"kept", False)


@pytest.mark.parametrize("pack", [zipped, tarred, lambda files: gzip.compress(tarred(files))])
def test_the_limits_refuse_an_archive(pack, gathered, monkeypatch):
    monkeypatch.setattr(gathering, "MOST_UNPACKED_GIB", 2**-10)
    monkeypatch.setattr(gathering, "MOST_FILES", 3)
    assert "unpacks to more than the limit" in gathered("a", {"a": pack({"big": bytes(2**20 + 1)})})["a"]
    assert "more than the limit of 3 files" in gathered("a", {"a": pack(dict.fromkeys("wxyz", b""))})["a"]
    halves = zipped({name: pack({"half": bytes(2**19 + 1)}) for name in "xy"})
    monkeypatch.setattr(gathering, "MOST_FILES", 9)
    assert "unpacks to more than the limit" in gathered("a", {"a": halves})["a"]


def test_nothing_damaged_is_passed_on(gathered):
    files = {"a": b"1111" * 999, "b": b"2222"}
    flipped = zipped(files, zipfile.ZIP_STORED).replace(b"1111", b"1711", 1)
    found = gathered("x", {"x": flipped})
    assert ("damaged in the archive" in found["x/a"], found["x/b"]) == (True, b"2222")
    flipped = gzip.compress(tarred(files), 0).replace(b"1111", b"1711", 1)
    for damaged in (flipped, zipped(files)[:-30], tarred(files)[:2000]):
        ((label, cause),) = gathered("x", {"x": damaged}).items()
        assert (label, "damaged or cut short" in cause) == ("x", True)


def test_a_small_archive_that_claims_much_is_refused_by_its_headers(gathered):
    member = tarfile.TarInfo("big")
    member.size = 51 * 2**30
    assert "limit of 50 GiB" in gathered("x", {"x": gzip.compress(member.tobuf(tarfile.GNU_FORMAT))})["x"]
    member.type = tarfile.GNUTYPE_LONGNAME
    assert (
        "a header is too long" in gathered("x", {"x": gzip.compress(member.tobuf(tarfile.GNU_FORMAT))})["x"]
    )


def test_import_takes_the_logs_of_an_archive_names_the_rest_and_undoes_it(data, tmp_path):
    logs = {
        f"{host}/DataCollector01.blg": blg.busy_machine(at(), 3, cpu, host)
        for host, cpu in (("a", 25), ("b", 50))
    }
    (tmp_path / "sent.zip").write_bytes(zipped(logs | {"read\x1bme.txt": b"Dear admin"}))
    done = run("import", "sent.zip", "--data", data, cwd=tmp_path)
    assert r"sent.zip/read\x1bme.txt: passed over" in done.stderr
    assert "sent.zip/b/DataCollector01.blg" in done.stdout
    assert rows(data, "SELECT DISTINCT host, cpu_pct FROM host_minutes ORDER BY host") == [
        {"host": "a", "cpu_pct": 25},
        {"host": "b", "cpu_pct": 50},
    ]
    undone = run_json("import", "--undo", "sent.zip", "--data", data, cwd=tmp_path)
    assert ([each["status"] for each in undone], rows(data, "FROM samples")) == (["removed"] * 2, [])


def test_a_log_that_cannot_be_read_fails_the_command_and_so_does_a_folder_with_none(data, tmp_path):
    (tmp_path / "sent.zip").write_bytes(zipped({"cut.csv": b'"(PDH-CSV 4.0) (","\\\\a\\System\\Threads"\n'}))
    (tmp_path / "empty").mkdir()
    done = run("import", "sent.zip", "empty", "--data", data, cwd=tmp_path, check=False)
    assert done.returncode == 1
    assert "Error: sent.zip/cut.csv: line 1: the header has no time zone" in done.stderr
    assert "Error: empty: it holds no file that can be read" in done.stderr
