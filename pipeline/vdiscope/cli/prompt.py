"""The prompt of `vdiscope sql`."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import duckdb
import typer
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.filters import is_searching
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output

from vdiscope.config import durable
from vdiscope.config.folder import DataFolder
from vdiscope.errors import VdiscopeError
from vdiscope.query.latest import Latest, changes
from vdiscope.query.views import new_database

_NAMES = """
    SELECT view_name, comment FROM duckdb_views() WHERE NOT internal AND schema_name = 'main'
    UNION ALL SELECT function_name, 'macro' FROM duckdb_functions() WHERE NOT internal
    UNION ALL SELECT column_name, min(comment) FROM duckdb_columns()
        WHERE NOT internal AND schema_name = 'main' GROUP BY 1
    UNION ALL SELECT upper(keyword_name), '' FROM duckdb_keywords() WHERE keyword_category = 'reserved'
"""


def prompt(folder: DataFolder, run: Callable[[duckdb.DuckDBPyConnection, str], None]) -> None:
    """Each statement sees the latest commit."""
    connection, latest = new_database(), Latest(folder)
    defined = _refresh(connection, latest, {})
    history = durable.make_folder(Path(typer.get_app_dir("vdiscope"))) / "sql-history"
    session: PromptSession[str] = PromptSession(
        "vdiscope> ",
        prompt_continuation="     ...> ",
        multiline=True,
        key_bindings=_enter_runs_a_whole_statement(),
        history=FileHistory(history),
        completer=_completer(connection),
        complete_while_typing=False,
        output=create_output(sys.stderr),
    )
    print("End a statement with a semicolon. `SHOW TABLES;` lists the views.", file=sys.stderr)
    print("Tab completes a name, Ctrl-R searches the history and Ctrl-D leaves.", file=sys.stderr)
    while True:
        try:
            statement = session.prompt()
            defined = _refresh(connection, latest, defined)
            run(connection, statement)
        except EOFError:
            return
        except KeyboardInterrupt:
            print("Stopped.", file=sys.stderr)
        except (VdiscopeError, duckdb.Error) as error:
            print(error, file=sys.stderr)


def is_whole(text: str) -> bool:
    """Whether the last token is a semicolon. One inside a string or a comment does not count."""
    starts = [start for start, kind in duckdb.tokenize(text) if kind != duckdb.token_type.comment]
    return bool(starts) and text.encode().startswith(b";", starts[-1])


def _refresh(
    connection: duckdb.DuckDBPyConnection, latest: Latest, defined: Mapping[str, str]
) -> Mapping[str, str]:
    wanted = latest.snapshot().statements
    # A cursor is outside the user's transaction, and unmoved by their USE.
    with connection.cursor() as cursor:
        for statement in changes(defined, wanted).values():
            cursor.execute(statement)
    return wanted


def _completer(connection: duckdb.DuckDBPyConnection) -> WordCompleter:
    about = {name: comment or "" for name, comment in reversed(connection.execute(_NAMES).fetchall())}
    return WordCompleter(sorted(about, key=str.lower), ignore_case=True, meta_dict=about)


def _enter_runs_a_whole_statement() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter", filter=~is_searching)
    def _(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if is_whole(buffer.text):
            buffer.validate_and_handle()
        else:
            buffer.newline()

    return keys
