"""Tokens stay out of logs, and the data folder is private."""

import base64
import os
from pathlib import Path

import pytest

from flight_client import refusal, value
from harness import READ_TOKEN, WRITE_TOKEN, Served
from vdiscope.config.folder import DataFolder
from vdiscope.config.tokens import load_tokens

posix = pytest.mark.skipif(os.name == "nt", reason="Windows has no modes")


def open_to_others(path):
    return bool(path.stat().st_mode & 0o077)


def test_no_token_is_logged_answered_or_stored(data):
    wrong = "a-mistyped-token"
    with Served(data) as server:
        replies = []
        for token in (WRITE_TOKEN, READ_TOKEN, wrong):
            basic = "Basic " + base64.b64encode(f"user:{token}".encode()).decode()
            for path, header in (
                (f"/write?p={token}", ""),
                ("/write", basic),
                (f"/no?p={token}", f"Token {token}"),
            ):
                replies.append(server.write("m v=1\nbad", path, {"Authorization": header}))
        assert value(server, "SELECT 1") == 1
        refused = refusal(server, "SELECT 1", token=wrong)
    assert {reply.status for reply in replies} == {400, 401, 404}
    seen = [reply.data for reply in replies] + [
        path.read_bytes() for path in data.rglob("*") if path.is_file()
    ]
    seen += ["".join(server.log).encode(), str(refused).encode()]
    assert not [
        token for token in (WRITE_TOKEN, READ_TOKEN, wrong) if any(token.encode() in text for text in seen)
    ]


def test_tokens_are_compared_by_constant_time_functions():
    """Read from the source, since a difference of nanoseconds cannot be timed in a test."""
    root = Path(__file__).parents[2]
    assert ".ct_eq(offered)" in (root / "collector/src/http/auth.rs").read_text()
    assert "hmac.compare_digest(token" in (root / "pipeline/vdiscope/server/flight/service.py").read_text()


@posix
def test_a_new_folder_and_its_tokens_are_private(data, monkeypatch):
    monkeypatch.delenv("VDISCOPE_READ_TOKEN", raising=False)
    folder = DataFolder.at(data).create()
    load_tokens(folder)
    assert not any(map(open_to_others, (data, folder.tokens_file)))


@posix
@pytest.mark.parametrize("shared", [False, True])
def test_a_folder_that_was_open_is_closed_or_if_it_holds_other_things_our_part_is(data, shared):
    folder = DataFolder.at(data).create()
    folder.tokens_file.touch()
    ours = [folder.tables, folder.state, folder.tokens_file]
    for path in (data, *ours):
        path.chmod(0o755)
    if shared:
        (data / "holiday.jpg").touch()
    folder.create()
    assert (open_to_others(data), any(map(open_to_others, ours))) == (shared, False)
