"""`vdiscope capacity`, `compare` and `knee`."""

import shutil
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

import vdiscope
from vdiscope.cli.marks import mark
from vdiscope.cli.options import Data, Format, From, OutputFormat, To, data_folder
from vdiscope.cli.output import print_records, terminal_text
from vdiscope.errors import VdiscopeError

Out = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with the charts.")]
Pool = Annotated[str | None, typer.Option(metavar="NAME", help="Only this pool of the inventory.")]


def capacity(
    data: Data = None,
    pool: Pool = None,
    users: Annotated[
        float | None, typer.Option(metavar="N", help="Give the hosts that N users need.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --users: size from this baseline's figures.")
    ] = None,
    start: From = None,
    end: To = None,
    out: Out = None,
    output: Format = "table",
) -> None:
    """How many users fit with the largest host gone, what limits them, and until when."""
    result = vdiscope.capacity(
        data_folder(data).root, pool=pool, users=users, baseline=baseline, start=start, end=end
    )
    if not result.rows:
        raise VdiscopeError(
            "No machine has users in this period. Capacity needs Terminal Services\\Active Sessions "
            "with CPU and memory counters, for a day or more."
        )
    _print(result.rows, output, ["pool"])
    if output == "table" and result.fits:
        print("\nCost on a typical host")
        columns = ("pool", "resource", "metric", "idle", "per_user", "limit", "users_per_host")
        fits = [vars(fit) | {"users_per_host": fit.whole_users} for fit in result.fits]
        print_records([{name: fit[name] for name in columns} for fit in fits], output)
    if out:
        from vdiscope.reports.studies import write_capacity

        write_capacity(result, out, simulated=data_folder(data).demo_marker.exists())


def compare(
    data: Data = None,
    before: Annotated[
        str | None, typer.Option(metavar="FROM/TO", help="Such as 2026-03-02/2026-03-09 or 14d/7d.")
    ] = None,
    after: Annotated[
        str | None, typer.Option(metavar="FROM/TO", help="The period to hold against it.")
    ] = None,
    group: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]HOSTS", help="A pool, or hosts such as esx01,esx1*. Give two or more."),
    ] = None,
    run: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A name from `import --run`. Give two or more.")
    ] = None,
    pool: Pool = None,
    host: Annotated[str | None, typer.Option(metavar="HOSTS", help="Only these hosts.")] = None,
    metric: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this metric or glob. May be repeated.")
    ] = None,
    table: Annotated[bool, typer.Option("--table", help="Print one row for each run or group.")] = False,
    start: From = None,
    end: To = None,
    out: Out = None,
    output: Format = "table",
) -> None:
    """Whether a change made things better or worse: two periods, groups of hosts, or named runs."""
    result = vdiscope.compare(
        data_folder(data).root,
        before=before,
        after=after,
        groups=group or (),
        runs=run or (),
        pool=pool,
        host=host,
        metrics=metric or (),
        start=start,
        end=end,
    )
    if table:
        print_records(result.table, output)
    else:
        several = len(result.groups) > 2
        if output == "table" and not before:
            print(terminal_text(f'"before" is {result.groups[0]}.'))
        keys = ["metric", "name", "group"] if several else ["metric", "name"]
        _print(result.rows, output, keys, hidden=[] if several else ["group", "rank"])
    if out:
        from vdiscope.reports.studies import write_compare

        write_compare(result, out, simulated=data_folder(data).demo_marker.exists())


def knee(
    host: Annotated[str, typer.Option(metavar="HOSTS", help="The machine under load, or several: xml*.")],
    response: Annotated[
        str, typer.Option(metavar="METRIC", help="Such as aspnet_queue, input_delay_ms or broker_ms.")
    ],
    load: Annotated[str, typer.Option(metavar="users|connections", help="What was ramped.")] = "users",
    limit: Annotated[
        float | None, typer.Option(metavar="N", help="The most that is acceptable, in the response's unit.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Only timings of this name.")
    ] = None,
    run: Annotated[str | None, typer.Option(metavar="NAME", help="Only this run of `import --run`.")] = None,
    data: Data = None,
    start: From = None,
    end: To = None,
    out: Out = None,
    output: Format = "table",
) -> None:
    """The load at which a response leaves its baseline or passes a limit."""
    result = vdiscope.knee(
        data_folder(data).root,
        host=host,
        load=load,
        response=response,
        limit=limit,
        name=name,
        run=run,
        start=start,
        end=end,
    )
    _print(result.rows, output, ["host", "run", "response", "name"])
    if out:
        from vdiscope.reports.studies import write_knee

        write_knee(result, out, simulated=data_folder(data).demo_marker.exists())


def _print(
    rows: Sequence[dict[str, Any]], output: OutputFormat, keys: Sequence[str], hidden: Sequence[str] = ()
) -> None:
    """For people, notes go below the table, each once, under the `keys` of the rows that have it."""
    if output != "table":
        print_records(rows, output)
        return
    empty = [key for key in keys if all(row[key] is None for row in rows)]
    left_out = {"note", *hidden, *empty}
    print_records(
        [{name: cell for name, cell in row.items() if name not in left_out} for row in rows], output
    )
    keys = [key for key in keys if len({row[key] for row in rows}) > 1]
    about: dict[str, list[str]] = {}
    for row in rows:
        if row["note"]:
            about.setdefault(row["note"], []).append(" ".join(row[key] for key in keys if row[key]))
    width = min(shutil.get_terminal_size().columns, 120)
    lines = (": ".join(filter(None, [", ".join(labels), note])) for note, labels in about.items())
    if about:
        print()
    for line in lines:
        print(textwrap.fill(terminal_text(line), width, subsequent_indent="  ", break_on_hyphens=False))


def register(app: typer.Typer, export: typer.Typer) -> None:
    app.command()(capacity)
    app.command()(compare)
    app.command()(knee)
    app.command()(mark)
