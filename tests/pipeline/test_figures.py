"""Counters in, figures out. The cases are in cases/figures/, and the cases of one file share a data folder.

A case has `lines`, each led by its seconds after 10:00 (`30`, or `0..600/20` for every 20 s up to 600), or a
counter log as `file` with `options`, or both. It may have `inventory` rows. Each entry of `expect` finds one row of
`view` by `host`, `minute` and any `user_name`, `instance` or `name`, and gives its columns. "NULL" is NULL, and
`absent = true` means that there is no such row.
"""

import re
import tomllib
from pathlib import Path

import pytest

from compare import close_to
from harness import at, derive, nanos, rows, store_live
from vdiscope.config.folder import DataFolder
from vdiscope.ingest.importing import import_file
from vdiscope.store.imports import ImportOptions

FILES = {
    path.stem: tomllib.loads(path.read_text(encoding="utf-8"))
    for path in sorted((Path(__file__).parents[1] / "cases" / "figures").glob("*.toml"))
}
INVENTORY_HEADER = "host,role,cpu_cores,cpu_mhz,turbo_mhz,mem_gb,users\n"


def timed_lines(text):
    for line in text.strip().splitlines():
        when, point = line.split(" ", 1)
        numbers = [int(number) for number in re.split(r"\.\.|/", when)]
        for seconds in range(*numbers) if len(numbers) > 1 else numbers:
            yield f"{point} {nanos(at(seconds=seconds))}"


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    made = {}

    def make(file):
        if file not in made:
            cases, scratch = FILES[file].values(), tmp_path_factory.mktemp(file)
            folder = DataFolder.at(scratch / "data").create()
            folder.inventory_file.write_text(
                INVENTORY_HEADER + "\n".join(case.get("inventory", "") for case in cases)
            )
            store_live(
                folder.root, "\n".join(line for case in cases for line in timed_lines(case.get("lines", "")))
            )
            for case in (case for case in cases if "file" in case):
                (scratch / "log.csv").write_text(case["file"], encoding="utf-8")
                import_file(folder, scratch / "log.csv", ImportOptions(**case.get("options", {})))
            derive(folder.root)
            made[file] = {
                view: rows(folder.root, f"FROM {view}")
                for view in {case.get("view", "host_minutes") for case in cases}
            }
        return made[file]

    return make


@pytest.mark.parametrize(("file", "name"), [(file, name) for file, cases in FILES.items() for name in cases])
def test_case(folder_of, file, name):
    case = FILES[file][name]
    stored = folder_of(file)[case.get("view", "host_minutes")]
    assert case["expect"]
    for entry in case["expect"]:
        expected = {column: None if value == "NULL" else value for column, value in entry.items()}
        minute, absent = at(expected.pop("minute", 0)), expected.pop("absent", False)
        keys = {
            key: expected.pop(key) for key in ("host", "user_name", "instance", "name") if key in expected
        }
        found = [
            row for row in stored if row["time"].replace(second=0) == minute and keys.items() <= row.items()
        ]
        assert len(found) == (0 if absent else 1), (keys, found)
        if found:
            assert {column: found[0][column] for column in expected} == close_to(expected), keys
