"""A simulated site as its broker knows it, for `citrix_mock` and `horizon_mock` to serve.

    site = simulated_site(40, end)            # 40 machines, and the week before `end`
    site.truth.pools["office"].cpu_pct_per_user
    site.agent_lines(end - timedelta(hours=2), end)  # what agents on `site.agent_hosts` send

Times in the frames are milliseconds since 1970. See docs/simulation.md.
"""

import hashlib
import math
import shutil
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import polars as pl

import broker_slices
import broker_truth
import vdiscope.simulation
from broker_slices import EMPTY_POOL, FAILING_POOL, HOUR, MINUTE, SECOND, SLICE_MACHINES, Agents, ms
from vdiscope.simulation.noise import generator
from vdiscope.simulation.plan import to_minute, to_time
from vdiscope.simulation.roster import ACCOUNT

END = datetime(2026, 3, 11, 11, 20, tzinfo=UTC)  # a Wednesday
SID = pl.format("S-1-5-21-1004336348-1177238915-682003330-{}", pl.col("account") + 1000)
CLIENT_NAME = pl.format("PC-{}", "client")
CLIENT_ADDRESS = pl.format(
    "10.{}.{}.{}", 64 + pl.col("client") // 65536, pl.col("client") // 256 % 256, pl.col("client") % 256
)
SCATTERED = ("ConnectionTimeout", "SessionPreparation", "Refused", "Ticketing", "RegistrationTimeout")


@dataclass(frozen=True, eq=False)
class Site:
    start: datetime
    end: datetime
    seed: int
    machines: pl.DataFrame
    sessions: pl.DataFrame  # `away` equals `back` in one that never reconnects
    failures: pl.DataFrame
    hours: pl.DataFrame  # sums over the minutes in which a machine runs
    samples: pl.DataFrame
    power: pl.DataFrame

    @cached_property
    def truth(self) -> broker_truth.Truth:
        return broker_truth.of(self)

    @cached_property
    def users(self):
        first_seen = self.sessions.group_by("account").agg(since=pl.min("start") - HOUR).sort("account")
        return first_seen.with_columns(
            pl.col("since").clip(upper_bound=ms(self.start)), name=ACCOUNT, sid=SID
        )

    @property
    def agent_hosts(self):
        """Every second machine, so each pool has some with an agent and some without."""
        return self.machines["host"].gather_every(2).to_list()

    def agent_lines(self, start=None, end=None, *, hosts=None, per_session=True):
        """Chunks of line protocol from the agents on `hosts`. `per_session` adds who owns each session."""
        hosts = self.agent_hosts if hosts is None else hosts
        for part in broker_slices.slices(len(self.machines), self.start, self.end, self.seed):
            agents = Agents(part, hosts, self.start if per_session else None)
            yield from agents.lines(start or self.start, end or self.end)

    def machines_at(self, now):
        """`machines` at a time in milliseconds. An `outage` that has not begun is null."""
        power = self.power.filter(pl.col("time") <= max(now, ms(self.start))).group_by("machine").last()
        is_open = pl.col("logoff") > now
        is_away = (pl.col("away") <= now) & (pl.col("back") > now)
        use = (
            self.sessions.filter(pl.col("start") <= now)
            .group_by("machine")
            .agg(
                open=is_open.sum(),
                connected=(is_open & ~is_away).sum(),
                used_at=pl.when(is_open).then("start").otherwise("logoff").max(),
            )
        )
        return (
            self.machines.join(power.rename({"time": "power_at"}), on="machine")
            .join(use, on="machine", how="left")
            .with_columns(
                pl.when(pl.col("outage_from") <= now).then(pl.col("outage", "outage_from")),
                pl.col("open", "connected").fill_null(0).cast(pl.Int64),
            )
            .sort("machine")
        )


def guid(kind, name):
    digits = hashlib.md5(f"{kind} {name}".encode(), usedforsecurity=False).hexdigest()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:]}"


def guids(kind, names):
    return pl.Series([guid(kind, name) for name in names], dtype=pl.String)


@lru_cache(maxsize=4)
def simulated_site(machines=40, end=END, *, days=7, seed=1, cache=None):
    """The site from the first whole hour of the `days` before `end`. `cache` is a folder to keep it in.

    A site of more than one slice has five-minute samples only for its last day.
    """
    end = to_time(to_minute(end))
    start = to_time(math.ceil(to_minute(end - timedelta(days=days)) / 60) * 60)
    if cache is None:
        return Site(start, end, seed, **_frames(machines, start, end, seed))
    folder = Path(cache) / f"site-{machines}-{ms(start)}-{ms(end)}-{seed}-{_version()}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=cache))
        for name, frame in _frames(machines, start, end, seed).items():
            frame.write_parquet(draft / f"{name}.parquet")
        try:
            draft.rename(folder)
        except OSError:  # another process was first
            shutil.rmtree(draft)
    return Site(start, end, seed, **{file.stem: pl.read_parquet(file) for file in folder.iterdir()})


def _version():
    simulator = sorted(Path(vdiscope.simulation.__file__).parent.glob("*.py"))
    sources = [*simulator, Path(broker_slices.__file__), Path(__file__)]
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:12]


def _frames(count, start, end, seed):
    parts = broker_slices.slices(count, start, end, seed)
    raw_from = start if count <= SLICE_MACHINES else end - timedelta(days=1)
    histories, pieces = {}, {}
    for part in parts:
        twin = part.seed, part.size
        if twin not in histories:
            histories[twin] = broker_slices.history(part, raw_from)
        for name, frame in histories[twin].items():
            pieces.setdefault(name, []).append(part.placed(frame))
    frames = {name: pl.concat(piece) for name, piece in pieces.items()}
    for name in ("hours", "samples", "power"):
        frames[name] = frames[name].sort("time", "machine")
    machines = pl.concat(part.machines() for part in parts)
    machines = machines.with_columns(id=guids("machine", machines["host"]))
    rng = generator(seed, "broker")
    sessions = _sessions(frames["sessions"], machines, rng)
    failures = _failures(sessions, machines, ms(start), ms(end), rng)
    return frames | {"machines": machines, "sessions": sessions, "failures": failures}


def _sessions(rows, machines, rng):
    """Adds the steps of a logon that come before Windows' own, and the broker's gaps."""
    rows = rows.sort("start", "machine", "account")
    count, place = len(rows), machines[rows["machine"]]

    def around(usual):
        return pl.Series(np.rint(usual * rng.lognormal(0, 0.25, count)).astype(int))

    def some(share):
        return pl.Series(rng.random(count) < share)

    rows = rows.with_columns(
        pl.col("start") + pl.Series(rng.integers(0, SECOND, count)),
        key=guids("session", range(count)),
        pool=place["pool"],
        role=place["role"],
        client=pl.col("account"),
        brokering_ms=around(120),
        vm_start_ms=pl.when((place["role"] == "desktop") & some(0.1)).then(around(9000)),
        hdx_ms=around(1400),
        authentication_ms=around(450),
        is_timed=~some(0.01),
        has_brokering=~some(0.02),
        is_skewed=some(0.01),  # two clocks disagree, so its HDX phase ends before it starts
        is_amended=some(0.02),  # the broker changes its row two days after its end
    )
    steps = ("brokering_ms", "vm_start_ms", "hdx_ms", "authentication_ms", "whole_ms")
    return rows.with_columns(logon_ms=pl.sum_horizontal(steps))


def _failures(sessions, machines, start, end, rng):
    """A failed launch has a session key of its own. A failed reconnection has that of its session."""

    def drawn(rows, count):
        return rows[rng.integers(len(rows), size=count)].select("account", "machine", "pool", "start")

    def burst(cause, rows, least, first, last, reason):
        count = max(least, len(machines) // 10)
        times = pl.Series(rng.integers(end - first * MINUTE, end - last * MINUTE, count))
        return drawn(rows, count).with_columns(time=times, reason=pl.lit(reason), cause=pl.lit(cause))

    count = len(sessions) // 100
    scattered = drawn(sessions, count).with_columns(
        time=pl.col("start") - MINUTE,
        reason=pl.Series(rng.choice(SCATTERED, count)),
        cause=pl.lit("scattered"),
    )
    failing, empty = sessions.filter(pool=FAILING_POOL), sessions.filter(pool=EMPTY_POOL)
    launches = pl.concat(
        [
            scattered,
            burst("burst", failing, 30, 40, 1, "ConnectionTimeout"),
            burst("licensing", sessions, 25, 300, 280, "Licensing").drop("machine", "pool"),
            burst("empty_pool", empty, 12, 88, 1, "NoMachineAvailable").drop("machine"),
        ],
        how="diagonal",
    )
    launches = launches.with_columns(key=guids("failure", range(len(launches))), is_reconnect=False)
    returning = sessions.filter(pl.col("back") - pl.col("away") > 5 * MINUTE).gather_every(200)
    retries = [
        returning.select(
            "account",
            "machine",
            "pool",
            "key",
            time=pl.col("back") - before,
            reason=pl.lit("ConnectionTimeout"),
            cause=pl.lit("scattered"),
            is_reconnect=True,
        )
        for before in (200_370, 100_980)
    ]
    rows = pl.concat([launches.drop("start"), *retries], how="diagonal")
    rows = rows.filter(pl.col("time").is_between(start, end - MINUTE)).sort("time", "key")
    return rows.with_columns(id=pl.int_range(pl.len()) + 1, client=pl.col("account"))
