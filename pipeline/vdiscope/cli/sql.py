"""`vdiscope sql` and `vdiscope export duckdb`."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vdiscope.cli.options import Data, Format, OutputFormat, data_folder
from vdiscope.cli.output import print_rows, terminal_text
from vdiscope.config import durable
from vdiscope.config.folder import DataFolder
from vdiscope.errors import VdiscopeError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

log = logging.getLogger(__name__)

_MOST_TABLE_ROWS = 1000


def sql(
    query: Annotated[str | None, typer.Argument(help="DuckDB SQL. Without it, a prompt opens.")] = None,
    data: Data = None,
    output: Format = "table",
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.parquet", help="Write the result to a Parquet file.")
    ] = None,
) -> None:
    """Query the views with DuckDB. Times are UTC."""
    folder = data_folder(data)
    if out and out.suffix.lower() != ".parquet":
        raise VdiscopeError(
            f'--out writes Parquet, and "{out}" does not end in .parquet. For text, use --format.'
        )
    show = partial(_write_parquet, out=out) if out else partial(_print_result, output=output)
    run = partial(_interruptibly, show)
    if query is None and sys.stdin.isatty():
        if out:
            raise VdiscopeError("--out needs a query. At the prompt, write COPY (QUERY) TO 'FILE.parquet';")
        from vdiscope.cli.prompt import prompt

        prompt(folder, run)
    else:
        _run_once(folder, _piped_query() if query is None else query, run)


def _piped_query() -> str:
    """Windows would decode it by its code page, and a name with an accent would then match nothing."""
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise VdiscopeError(f"The query on standard input is not UTF-8, at byte {error.start + 1}.") from None


def _run_once(folder: DataFolder, query: str, run: Callable[[DuckDBPyConnection, str], None]) -> None:
    import duckdb

    from vdiscope.query.views import connect_for, connect_to

    try:
        count = len(duckdb.extract_statements(query))
        if count == 0:
            raise VdiscopeError("The query is empty.")
        if count > 1:
            return run(connect_to(folder), query)
        try:
            run(connect_for(folder, query), query)
        except duckdb.CatalogException:
            # Nothing has run yet. With every view there, DuckDB can suggest the name that was meant.
            run(connect_to(folder), query)
    except duckdb.Error as error:
        raise VdiscopeError(str(error)) from None


def _interruptibly(
    run: Callable[[DuckDBPyConnection, str], None], connection: DuckDBPyConnection, query: str
) -> None:
    """DuckDB does not notice Ctrl-C while it computes, so it works in a thread and this one listens."""
    from concurrent.futures import ThreadPoolExecutor, wait

    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(run, connection, query)
        try:
            # In steps, since Windows delivers no signal during a wait.
            while not wait([work], timeout=0.2).done:
                pass
        finally:
            while not work.done():
                connection.interrupt()
                wait([work], timeout=0.2)
        work.result()


def _print_result(connection: DuckDBPyConnection, query: str, output: OutputFormat) -> None:
    result = connection.execute(query)
    columns = [column[0] for column in result.description or []]
    if output != "table":
        first = result.fetchmany(10_000)
        rest = (row for rows in iter(lambda: result.fetchmany(10_000), []) for row in rows)
        print_rows(columns, chain(first, rest), output)
    elif columns == ["explain_key", "explain_value"]:
        for _, plan in result.fetchall():
            print(*map(terminal_text, plan.splitlines()), sep="\n")
    elif columns:
        rows = result.fetchmany(_MOST_TABLE_ROWS + 1)
        print_rows(columns, rows[:_MOST_TABLE_ROWS], output, exact=True)
        if len(rows) > _MOST_TABLE_ROWS:
            log.warning(f"Only the first {_MOST_TABLE_ROWS:,} rows are shown. --format csv gives all.")


def _write_parquet(connection: DuckDBPyConnection, query: str, out: Path) -> None:
    relation = connection.sql(query)
    if relation is None:
        raise VdiscopeError(f"The statement gives no rows to write to {out}.")
    relation.write_parquet(str(out), compression="zstd")
    log.info("Wrote %s.", out)


def export_duckdb(
    file: Annotated[
        Path | None,
        typer.Argument(
            help="A DuckDB database, or a script if the name ends in .sql. [default: vdiscope.duckdb]"
        ),
    ] = None,
    data: Data = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="The same as FILE.")] = None,
) -> None:
    """Write the views for the DuckDB command line or DBeaver. Run it again to see newer data."""
    import duckdb

    from vdiscope.query.views import view_script
    from vdiscope.store.opening import storage_of

    if file and out:
        raise VdiscopeError("Name the file once, either as an argument or with --out.")
    file = out or file or Path("vdiscope.duckdb")
    folder = data_folder(data)
    if not folder.exists():
        raise VdiscopeError(f"{folder.root} holds no data yet.")
    script = f"CREATE SCHEMA IF NOT EXISTS stored;\n{view_script(folder)};\n"
    if file.suffix.lower() == ".sql":
        durable.write_text(file, f"SET TimeZone = 'UTC';\n{script}")
        command = f'duckdb -init "{file}"'
    else:
        if file.suffix.lower() not in (".duckdb", ".db"):
            raise VdiscopeError(
                f'"{file}" must end in .duckdb or .db for a database, or in .sql for a script.'
            )
        try:
            # In place, so the user's own tables and views in the file stay.
            with duckdb.connect(file, config={"autoinstall_known_extensions": False}) as database:
                storage_of(folder).attach(database)
                database.execute(f"BEGIN;\n{script}COMMIT")
        except duckdb.Error as error:
            raise VdiscopeError(
                f"Cannot write {file}. Close it if another program has it open. {error}"
            ) from None
        command = f'duckdb "{file}"'
    log.info("Wrote %s, a snapshot that stays readable for at least an hour. Open it with: %s", file, command)


def register(app: typer.Typer, export: typer.Typer) -> None:
    app.command()(sql)
    export.command("duckdb")(export_duckdb)
