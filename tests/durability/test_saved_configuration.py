"""`vdiscope.toml` as editors save it."""

import gzip

import pytest

from vdiscope.config.folder import DataFolder
from vdiscope.config.settings import load_config
from vdiscope.errors import VdiscopeError

CLEAN = "# Für das Büro\n[server]\nflush_seconds = 2.5\n"


def loaded(data, saved):
    folder = DataFolder.at(data).create()
    folder.config_file.write_bytes(saved)
    return load_config(folder)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r").rstrip().encode("utf-8-sig"),
        CLEAN.replace("\n", "  \n\n\t").replace(" = ", "\t=\t").encode(),
        CLEAN.upper().encode(),
        gzip.compress(CLEAN.encode()),
    ],
)
def test_it_equals_the_clean_one(data, saved):
    assert loaded(data, saved).server.flush_seconds == 2.5


@pytest.mark.parametrize(
    ("old", "new", "line"), [("2.5", "2,5", 3), ("# ", "", 1), ("flush_seconds", "Flush_Second", 3)]
)
def test_what_toml_forbids_is_refused_with_its_line(data, old, new, line):
    with pytest.raises(VdiscopeError, match=rf"vdiscope\.toml.*line {line}\b"):
        loaded(data, CLEAN.replace(old, new).encode())
