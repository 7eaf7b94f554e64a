"""What the agent's helper sends of programs: the heaviest of each session, and a line for the rest."""

import numpy as np
import polars as pl

from vdiscope.simulation.fleet import NOMINAL_MHZ
from vdiscope.simulation.incidents import SERVICES
from vdiscope.simulation.model import State
from vdiscope.simulation.noise import Array
from vdiscope.simulation.programs import EVERYDAY, USES, one_of
from vdiscope.simulation.protocol import GB, collection_time, format_lines, keys_for, series_key, whole

# Of a person's session, the share that is the program they mostly work in.
_MAIN_SHARE = 0.6
_REST = ""


def emit(state: State, sessions: pl.DataFrame, extras: pl.DataFrame, sending: Array) -> pl.Series:
    """`sessions` has each one's own `USES` by the minute, and `sending` is by minute and machine."""
    cell = ["minute", "machine", "session_id"]
    row, machine = np.nonzero(sending)
    services = pl.DataFrame(
        {"minute": state.minutes.start + row, "machine": machine, "mhz": state["system_mhz"][row, machine]}
    ).with_columns(session_id=SERVICES, gb=2.0, iops=4.0, handles=30_000.0)

    def part(rows: pl.DataFrame, process: pl.Expr, share: float) -> pl.DataFrame:
        return rows.select(*cell, process.alias("process"), pl.col(USES) * share)

    parts = [
        part(sessions, one_of(EVERYDAY, pl.col("account")), _MAIN_SHARE),
        part(sessions, pl.lit(_REST), 1 - _MAIN_SHARE),
        part(services, pl.lit("svchost"), 0.35),
        part(services, pl.lit("MsMpEng"), 0.15),
        part(services, pl.lit(_REST), 0.5),
        extras.join(services, on=["minute", "machine"], how="semi"),
    ]
    rows = pl.concat(parts, how="diagonal_relaxed").group_by(*cell, "process", maintain_order=True).sum()
    machines = state.fleet.machines
    keys = keys_for(
        rows.select("machine", "session_id", "process"),
        lambda index, session, process: series_key(
            "vdi_process",
            host=machines[index].windows_name,
            session_id=str(session),
            process=process and f"{process}.exe",
        ),
    )
    mhz, gb, iops, handles = (rows[use].to_numpy() for use in USES)
    fields = {
        "cpu": (100 * mhz / NOMINAL_MHZ).round(2),
        "private_bytes": whole(gb * GB / 2**20) * 2**20,
        "io_per_s": iops.round(1),
        "handles": whole(handles),
    }
    return format_lines(keys, fields, collection_time(rows["minute"].to_numpy(), rows["machine"].to_numpy()))
