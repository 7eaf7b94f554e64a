"""Made-up inputs that once gave a wrong figure. Each folder of cases/model/ has its files, and `expected.toml`.

The files are imported in order of name. Each `check` is a query and its `rows`, in which "NULL" is NULL.
"""

import tomllib
from pathlib import Path

import pytest

import vdiscope
from harness import derive
from vdiscope.config.folder import DataFolder
from vdiscope.ingest.importing import import_file
from vdiscope.store.imports import ImportOptions

CASES = sorted(path.parent for path in Path(__file__).parents[1].glob("cases/model/*/expected.toml"))


def expected_cell(cell):
    return None if cell == "NULL" else cell if isinstance(cell, str) else pytest.approx(cell, rel=1e-4)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(data, case):
    folder = DataFolder.at(data).create()
    for path in sorted(set(case.iterdir()) - {case / "expected.toml"}):
        import_file(folder, path, ImportOptions())
        derive(data)
    checks = tomllib.loads((case / "expected.toml").read_text(encoding="utf-8"))["check"]
    with vdiscope.connect(data) as connection:
        found = {each["sql"]: list(map(list, connection.sql(each["sql"]).fetchall())) for each in checks}
    assert found == {each["sql"]: [list(map(expected_cell, row)) for row in each["rows"]] for each in checks}
