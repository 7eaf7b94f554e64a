"""Finds the tables in DuckDB's parse tree that a query could not tell from ones with only the columns that it names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

Node = dict[str, Any]

_PLAIN_TABLE = {
    *("type", "alias", "query_location", "query_location_length", "qualified_name"),
    *("schema_name", "table_name", "function", "with_ordinality", "subquery"),
}
_PLAIN_STAR = {"class", "type", "query_location", "query_location_length", "columns"}
_PLAIN_SELECT = {"type", "cte_map", "select_list", "from_table", "where_clause", "aggregate_handling"}


@dataclass(frozen=True)
class Source:
    """A view or a macro's call, with the conditions of a WHERE that filters it alone."""

    node: Node
    name: str
    conditions: Sequence[Node]

    @property
    def alias(self) -> str:
        return str(self.node.get("alias", self.name))


def nodes_in(tree: object) -> Iterator[Node]:
    stack = [tree]
    while stack:
        if isinstance(each := stack.pop(), dict):
            yield each
            stack += each.values()
        elif isinstance(each, list):
            stack += each


def sources_in(statement: Node) -> list[Source]:
    nodes = list(nodes_in(statement))
    own_tables = {entry["key"].lower() for node in nodes for entry in node.get("map", [])}
    # A table's name, where a column's would stand, is its whole row.
    values = {node["column_names"][-1].lower() for node in nodes if node.get("type") == "COLUMN_REF"}
    if any(name.startswith("unnamed_subquery") for name in values):
        return []
    found = _in_query(statement["node"], values, is_closed=False)
    return [source for source in found if source.name not in own_tables]


def _in_query(query: Node, values: set[str], *, is_closed: bool) -> Iterator[Source]:
    """`is_closed` if whatever reads this query takes its columns only by name.

    Subqueries among the selected columns are left alone, since their text can be a column's heading.
    """
    for entry in query.get("cte_map", {}).get("map", []):
        yield from _in_query(entry["value"].get("query_node", {}), values, is_closed=False)
    if query.get("type") == "SET_OPERATION_NODE":
        for part in query.get("children", []):
            yield from _in_query(part, values, is_closed=False)
    if query.get("type") != "SELECT_NODE":
        return
    where = query.get("where_clause")
    for subquery in _outermost_subqueries(where):
        yield from _in_query(subquery, values, is_closed=False)
    rest = {key: value for key, value in query.items() if key not in ("cte_map", "from_table")}
    if is_closed and _only_filters(query):
        del rest["select_list"]
    conditions = [] if not where else where["children"] if where["type"] == "CONJUNCTION_AND" else [where]
    is_closed = not _takes_any_column([*rest.values()]) and "sample" not in query
    yield from _in_table(query["from_table"], values, conditions, is_closed=is_closed)


def _in_table(
    table: Node, values: set[str], conditions: Sequence[Node], *, is_closed: bool
) -> Iterator[Source]:
    if table["type"] == "JOIN":
        is_closed &= table["ref_type"] in ("REGULAR", "CROSS") and not {"alias", "sample"} & table.keys()
        is_closed &= not _takes_any_column(table)
        for side in ("left", "right"):
            yield from _in_table(table[side], values, (), is_closed=is_closed)
        return
    name = str(table.get("table_name") or table.get("function", {}).get("function_name", ""))
    is_closed &= table.keys() <= _PLAIN_TABLE and table.get("alias", name).lower() not in values
    if table["type"] == "SUBQUERY":
        yield from _in_query(table["subquery"]["node"], values, is_closed=is_closed)
    elif is_closed and name and table.get("with_ordinality") != "WITH_ORDINALITY":
        path = table.get("function", table)["qualified_name"]["path"]
        if path[:-1] in ([], ["iox"]):
            yield Source(table, name.lower(), conditions)


def _only_filters(query: Node) -> bool:
    """As in `(FROM host_hours WHERE users > 0)`."""
    first, *others = query["select_list"]
    return (
        query.keys() <= _PLAIN_SELECT
        and query["aggregate_handling"] == "STANDARD_HANDLING"
        and not others
        and first["type"] == "STAR"
        and first.keys() <= _PLAIN_STAR
        and not first["columns"]
    )


def _takes_any_column(tree: object) -> bool:
    """A star in a subquery is that subquery's own, unless it names a table."""
    if isinstance(tree, list):
        return any(map(_takes_any_column, tree))
    if not isinstance(tree, dict):
        return False
    if tree.get("type") == "SELECT_NODE":
        return any("relation_name" in node for node in nodes_in(tree))
    return tree.get("class") in ("STAR", "POSITIONAL_REFERENCE") or any(map(_takes_any_column, tree.values()))


def _outermost_subqueries(tree: object) -> Iterator[Node]:
    if isinstance(tree, dict) and tree.get("class") == "SUBQUERY":
        yield tree["subquery"]["node"]
    elif isinstance(tree, dict | list):
        for each in tree.values() if isinstance(tree, dict) else tree:
            yield from _outermost_subqueries(each)
