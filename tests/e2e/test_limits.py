"""The collector's limits at their real size, with a cap on its memory and on the time of each answer."""

import asyncio
import gzip
import re
import sys
from pathlib import Path

import psutil
import pytest

from faults import post, started, tokens  # noqa: F401
from harness import WRITE_TOKEN, at, nanos, wait_for
from vdiscope.config.folder import DataFolder
from vdiscope.store.samples import Samples

MIB = 1 << 20
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")


@pytest.fixture
def folder(data, tokens):  # noqa: F811
    folder = DataFolder.at(data).create()
    folder.config_file.write_text("[server]\nflush_seconds = 0.5\n")
    return folder


@pytest.fixture
def collector(folder):
    part = started("collector", folder)
    yield part
    part.stop(deadline=0)


def memory(part, name):
    return int(re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{part.pid}/status").read_text())[1]) << 10


def rows_stored(folder):
    return sum(file.rows for file in Samples(folder).files())


def test_past_each_limit_comes_a_refusal_that_names_it(collector, folder):
    tags, fields = ("".join(f",k{number}=1" for number in range(count)) for count in (257, 10_000))
    for body, encoding, status, cause in [
        (b"#" * (32 * MIB + 1), "", 413, "larger than 33554432 bytes"),
        (iter([b"#" * MIB] * 100), "", 413, "larger than 33554432 bytes"),
        (gzip.compress(bytes(16 * MIB)) * 1000, "gzip", 413, "larger than 67108864 bytes after gunzip"),
        (b"m v=1\n" * 2_000_001, "", 413, "more than 2000000 values"),
        (b'm v="' + b"x" * 4 * MIB + b'"', "", 400, "longer than 4194304 bytes"),
        (f"m,host={'x' * 65_535} v=1", "", 400, "longer than 65535 bytes"),
        (f"m{tags} v=1", "", 400, "more than 256 tags"),
        (f"m v=1{fields}", "", 400, "more than 10000 fields"),
        # Each of these lines opens a string that runs to the end of the body.
        (b'm v="\\"\n' * 300_000, "", 400, "no closing quote"),
    ]:
        reply = post(collector.address, body, Content_Encoding=encoding)
        assert (reply.status, cause in reply.json()["message"]) == (status, True), reply.data[:300]
    assert memory(collector, "VmHWM") < 400 * MIB
    assert post(collector.address, "m v=1").status == 204
    assert wait_for(lambda: rows_stored(folder)) == 1


@pytest.fixture
def exact_memory(monkeypatch):
    """Otherwise glibc keeps up to 64 MiB of freed memory for each thread, by chance."""
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "65536")
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")


def test_a_million_short_lived_series_do_not_grow_memory_for_good(exact_memory, collector, folder):
    def after_a_million(first):
        for start in range(first, first + 1_000_000, 50_000):
            body = "\n".join(f"process,pid={pid} v=1 {nanos(at())}" for pid in range(start, start + 50_000))
            assert post(collector.address, body).status == 204
            wait_for(lambda: not list(folder.wal.iterdir())) if start % 250_000 == 200_000 else None
        assert rows_stored(folder) == first + 1_000_000
        return memory(collector, "VmRSS")

    # To remember a series would take over 40 bytes.
    settled = after_a_million(0)
    later = [after_a_million(millions * 1_000_000) for millions in range(1, 5)]
    print("MiB after each million:", [each // MIB for each in (settled, *later)])
    assert min(later[-2:]) - settled < 3_000_000 * 30


def test_a_thousand_agents_with_a_day_each_get_503_until_the_store_catches_up(collector, folder):
    """Simulated: each sends 30 counters for every minute of a day, while the store takes nothing."""
    fields = ",".join(f"c{number}={number}" for number in range(30))
    day = "".join(f"m,host=HOST {fields} {nanos(at(minute))}\n" for minute in range(1440)).encode()
    host, port = collector.address.rsplit(":", 1)
    psutil.Process().rlimit(psutil.RLIMIT_NOFILE, psutil.Process().rlimit(psutil.RLIMIT_NOFILE)[1:] * 2)

    async def send(agent):
        body = day.replace(b"HOST", b"h%d" % agent)
        reader, writer = await asyncio.open_connection(host, port)
        head = f"POST /write HTTP/1.1\r\nAuthorization: Token {WRITE_TOKEN}\r\nContent-Length: {len(body)}\r\n\r\n"
        writer.write(head.encode() + body)
        answer = (await reader.readuntil(b"\r\n\r\n")).lower()
        writer.close()
        assert answer.startswith(b"http/1.1 204") or (b" 503 " in answer and b"retry-after:" in answer)
        return answer.startswith(b"http/1.1 204")

    def refused(agents):
        async def at_once():
            return await asyncio.wait_for(asyncio.gather(*map(send, agents)), 120)

        return [agent for agent, taken in zip(agents, asyncio.run(at_once()), strict=True) if not taken]

    with Samples(folder).lock():
        # The second try cannot be put down to too many bodies under way.
        waiting = refused(refused(range(1000)))
        assert 0 < len(waiting) < 1000
    while waiting:
        wait_for(lambda: not list(folder.wal.iterdir()))
        waiting = refused(waiting)
    wait_for(lambda: not list(folder.wal.iterdir()))
    assert rows_stored(folder) == 1000 * 1440 * 30
    print(f"peak {memory(collector, 'VmHWM') // MIB} MiB")
    assert memory(collector, "VmHWM") < 1024 * MIB
