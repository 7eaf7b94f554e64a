"""Lets through one statement that only reads.

A statement's type does not show that: a SELECT can hold a COPY in its WITH clause, or call a table function that
changes a setting. So every node of DuckDB's own parse tree is checked, before anything is bound or run.
"""

import json
from typing import Any

from duckdb import DuckDBPyConnection

from vdiscope.server.flight.refusal import Refusal

_READING_NODES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"}
_TABLE_FUNCTIONS = {
    *("range", "generate_series", "unnest", "json_each", "json_tree"),
    *("duckdb_columns", "duckdb_functions", "duckdb_views", "pg_timezone_names"),
}
# These change something, or bind SQL that was never checked.
_FORBIDDEN_FUNCTIONS = {"json_serialize_plan", "nextval", "setseed", "setval", "sleep_ms", "write_log"}
_ONLY_SELECT = "The query server runs only SELECT. `vdiscope sql` runs any statement."


def check(connection: DuckDBPyConnection, sql: str, macros: set[str]) -> dict[str, Any]:
    """Gives the statement's tree. `macros` names our own, which may also stand where a table does."""
    if "\0" in sql:
        raise Refusal("invalid", "The query holds a NUL character.")
    [(tree,)] = connection.execute(
        "SELECT json_serialize_sql(?::VARCHAR, skip_null := true, skip_empty := true)", [sql]
    ).fetchall()
    try:
        parsed = json.loads(tree, object_hook=lambda node: _checked(node, macros))
    except RecursionError:
        raise Refusal("invalid", "The query is nested too deeply.") from None
    if parsed["error"]:
        if parsed["error_type"] == "not implemented":
            raise Refusal("forbidden", _ONLY_SELECT)
        raise Refusal("invalid", f"Parser Error: {parsed['error_message']}")
    if (count := len(parsed["statements"])) != 1:
        raise Refusal("invalid", f"Send one statement at a time. This request has {count}.")
    return dict(parsed["statements"][0])


def _checked(node: dict[str, Any], macros: set[str]) -> dict[str, Any]:
    kind = str(node.get("type"))
    if kind.endswith("_NODE") and kind not in _READING_NODES:
        raise Refusal("forbidden", _ONLY_SELECT)
    if kind == "TABLE_FUNCTION":
        name = node["function"].get("function_name", "").lower()
        if name not in _TABLE_FUNCTIONS and name not in macros:
            raise Refusal("forbidden", f"The query server reads only the views, so {name}() is not allowed.")
    if (name := node.get("function_name", "").lower()) in _FORBIDDEN_FUNCTIONS:
        raise Refusal("forbidden", f"The query server does not allow {name}().")
    return node
