"""Which program, in which session, uses what a fault or a burst adds to a machine."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from vdiscope.simulation.incidents import SERVICES, at_fault
from vdiscope.simulation.kinds import KINDS
from vdiscope.simulation.model import State

USES = ("mhz", "gb", "iops", "handles")
# What each person mostly works in, by the number of the account.
EVERYDAY = ("chrome", "OUTLOOK", "EXCEL", "msedge", "ms-teams", "WINWORD", "Ledger")
_BURSTING_SERVICES = ("MsMpEng", "SearchIndexer", "TiWorker", "CompatTelRunner")
_SERVICE_SHARE = 0.4
# What the culprit uses when a dial is turned. Two faults that overlap never share one of these.
_USE_OF_DIAL = {
    "guest_load": "mhz",
    "scan_load": "mhz",
    "flood_iops": "iops",
    "mem_used_share": "gb",
    "leaked_gb": "gb",
    "leaked_handles": "handles",
}
_KEYS = {"minute": pl.Int64, "machine": pl.Int64, "session_id": pl.Int64, "process": pl.String}
_SCHEMA = _KEYS | dict.fromkeys(USES, pl.Float64)


def extras(state: State, sessions: pl.DataFrame) -> pl.DataFrame:
    """minute, machine, session_id, process and `USES`. `sessions` has a row for each session and minute."""
    frames = [pl.DataFrame(schema=_SCHEMA), *_of_faults(state), _of_bursts(state, sessions)]
    return pl.concat(frames, how="diagonal_relaxed").fill_null(0)


def _of_faults(state: State) -> Iterator[pl.DataFrame]:
    minute = np.array(state.minutes)
    for incident in state.incidents:
        culprit, span = incident.culprit, incident.minutes
        rows = np.flatnonzero((minute >= span.start) & (minute < span.stop))
        if not culprit.process or not rows.size:
            continue
        uses = [_USE_OF_DIAL[dial] for dial in KINDS[incident.kind].dials]
        for machine in at_fault(state.fleet, incident.host, incident.pool):
            values = {use: state[f"fault_{use}"][rows, machine] for use in uses}
            yield pl.DataFrame({"minute": minute[rows], **values}).with_columns(
                machine=int(machine), session_id=culprit.session_id, process=pl.lit(culprit.process)
            )


def _of_bursts(state: State, sessions: pl.DataFrame) -> pl.DataFrame:
    """A burst is a service's, or else that of the person whose session its lot falls nearest to."""
    row, machine = np.nonzero(state["burst_mhz"] > 0)
    bursts = pl.DataFrame(
        {
            "minute": state.minutes.start + row,
            "machine": machine,
            "lot": state["burst_lot"][row, machine],
            "mhz": state["burst_mhz"][row, machine],
            "iops": state["burst_iops"][row, machine],
        }
    )
    lot, cell = pl.col("lot"), ["minute", "machine"]
    people = (
        bursts.filter(lot >= _SERVICE_SHARE)
        .join(sessions.filter("active").select(*cell, "session_id", "account"), on=cell)
        .sort((pl.col("session_id") - (lot * 1000) % 28).abs(), "session_id")
        .unique(cell, keep="first")
        .select(*cell, "session_id", process=one_of(EVERYDAY, pl.col("account") + (lot * 1e4).cast(pl.Int64)))
    )
    return bursts.join(people, on=cell, how="left").select(
        *cell,
        pl.col("session_id").fill_null(SERVICES),
        pl.coalesce("process", one_of(_BURSTING_SERVICES, (lot * 1e4).cast(pl.Int64))),
        "mhz",
        "iops",
    )


def one_of(names: tuple[str, ...], number: pl.Expr) -> pl.Expr:
    return pl.lit(pl.Series(names)).gather(number % len(names))
