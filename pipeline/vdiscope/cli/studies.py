"""`vdiscope capacity`, `compare` and `knee`."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import vdiscope
from vdiscope.cli.marks import mark
from vdiscope.cli.options import Data, Format, From, OutputFormat, To, data_folder
from vdiscope.cli.output import print_records, print_rows, print_wrapped, terminal_text
from vdiscope.errors import VdiscopeError

if TYPE_CHECKING:
    from vdiscope.studies.capacity_results import Capacity

log = logging.getLogger(__name__)

Out = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with the charts.")]
Pool = Annotated[str | None, typer.Option(metavar="NAME", help="Only this pool.")]


def capacity(
    data: Data = None,
    pool: Pool = None,
    users: Annotated[
        float | None, typer.Option(metavar="N", help="Give the VMs and hosts that N users need in all.")
    ] = None,
    add_users: Annotated[
        float | None,
        typer.Option(metavar="N", help="Give the VMs and hosts to add for N users on top of the peak."),
    ] = None,
    vm_vcpus: Annotated[int | None, typer.Option(metavar="N", help="Plan with N vCPUs in every VM.")] = None,
    vm_gb: Annotated[
        float | None, typer.Option(metavar="N", help="Plan with N GB of memory in every VM.")
    ] = None,
    host_cores: Annotated[
        int | None, typer.Option(metavar="N", help="The hosts to add have N cores in all.")
    ] = None,
    host_mhz: Annotated[
        float | None, typer.Option(metavar="N", help="The hosts to add are rated at N MHz a core.")
    ] = None,
    host_gb: Annotated[
        float | None, typer.Option(metavar="N", help="The hosts to add have N GB of memory.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --users: size from this baseline's figures.")
    ] = None,
    start: From = None,
    end: To = None,
    out: Out = None,
    output: Format = "table",
) -> None:
    """How many users fit with the largest host gone, what limits them, and what to add by when."""
    result = vdiscope.capacity(
        data_folder(data).root,
        pool=pool,
        users=users,
        add_users=add_users,
        baseline=baseline,
        vm_vcpus=vm_vcpus,
        vm_gb=vm_gb,
        host_cores=host_cores,
        host_mhz=host_mhz,
        host_gb=host_gb,
        start=start,
        end=end,
    )
    if not result.rows:
        raise VdiscopeError(
            "No machine has users in this period. Capacity needs Terminal Services\\Active Sessions "
            "with CPU and memory counters, for a day or more."
        )
    if output == "table":
        _print_capacity(result)
    else:
        print_records(result.rows, output)
    if out:
        from vdiscope.reports.studies import write_capacity

        write_capacity(result, out, simulated=data_folder(data).demo_marker.exists())


def _print_capacity(result: Capacity) -> None:
    from vdiscope.reports.headroom import costs_table, headroom

    for pool in result.pools:
        print_wrapped(" ".join(pool.decision))
        for note in pool.notes:
            print_wrapped(note, "  - ")
        print()
    for table in (headroom(result), costs_table(result)) if result.growth else ():
        if columns := table.columns:
            rows = ([row[name] for name in columns] for row in table.rows)
            print_rows([table.headings[name] for name in columns], rows, "table")
            print_wrapped(table.note)
            print()


def compare(
    data: Data = None,
    before: Annotated[
        str | None, typer.Option(metavar="FROM/TO", help="Such as 2026-03-02/2026-03-09 or 14d/7d.")
    ] = None,
    after: Annotated[
        str | None, typer.Option(metavar="FROM/TO", help="The period to hold against it.")
    ] = None,
    change: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="A change from `vdiscope mark`: a part of its text, or last."),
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
    with_incidents: Annotated[
        bool, typer.Option("--with-incidents", help="Keep the times of incidents, which are left out.")
    ] = False,
    table: Annotated[bool, typer.Option("--table", help="Print one row for each run or group.")] = False,
    start: From = None,
    end: To = None,
    out: Out = None,
    output: Format = "table",
) -> None:
    """Whether a change made things better or worse: two periods, a marked change, groups, or runs."""
    result = vdiscope.compare(
        data_folder(data).root,
        before=before,
        after=after,
        change=change,
        with_incidents=with_incidents,
        groups=group or (),
        runs=run or (),
        pool=pool,
        host=host,
        metrics=metric or (),
        start=start,
        end=end,
    )
    if output == "table" and not table:
        from vdiscope.reports.comparison import compare_verdict

        verdict = compare_verdict(result)
        print_wrapped(f"{verdict.headline}. {verdict.detail}")
        print()
    if table:
        print_records(result.table, output)
    elif len(result.groups) > 2:
        headings = {"before": result.groups[0], "after": "this group"}
        _print(result.rows, output, ["metric", "name", "group"], ["matched"], headings)
    else:
        headings = dict(zip(("before", "after"), result.groups, strict=True))
        _print(result.rows, output, ["metric", "name"], ["group", "rank", "matched"], headings)
    for note in result.notes:
        if output == "table":
            print_wrapped(note)
        else:
            log.info("%s", terminal_text(note))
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
    rows: Sequence[dict[str, Any]],
    output: OutputFormat,
    keys: Sequence[str],
    hidden: Sequence[str] = (),
    headings: Mapping[str, str] | None = None,
) -> None:
    """For people, notes go below the table, each once, under the `keys` of the rows that have it."""
    if output != "table":
        print_records(rows, output)
        return
    empty = [key for key in keys if all(row[key] is None for row in rows)]
    left_out = {"note", *hidden, *empty}
    columns = [name for name in rows[0] if name not in left_out]
    titles = [(headings or {}).get(name, name) for name in columns]
    print_rows(titles, ([row[name] for name in columns] for row in rows), output)
    keys = [key for key in keys if len({row[key] for row in rows}) > 1]
    about: dict[str, list[str]] = {}
    for row in rows:
        if row["note"]:
            about.setdefault(row["note"], []).append(" ".join(row[key] for key in keys if row[key]))
    lines = (": ".join(filter(None, [", ".join(labels), note])) for note, labels in about.items())
    if about:
        print()
    for line in lines:
        print_wrapped(line, "- ")


def register(app: typer.Typer, export: typer.Typer) -> None:
    app.command()(capacity)
    app.command()(compare)
    app.command()(knee)
    app.command()(mark)
