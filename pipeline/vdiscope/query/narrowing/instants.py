"""The instants that expressions of a parse tree stand for, where that is known before the query runs."""

import json
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import duckdb

from vdiscope.periods import ALL_TIME, MICROSECOND, Period, from_micros
from vdiscope.query.narrowing.sources import Node, nodes_in

_TIME = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?(Z|[+-]\d\d:\d\d)?)?)?")
_STEADY_CLASSES = {None, "CONSTANT", "CAST", "TYPE", "FUNCTION"}
_STEADY_FUNCTIONS = re.compile(
    r"[-+*]|now|greatest|least|trunc|date_trunc|last_hour|to_(seconds|minutes|hours|days|weeks)"
)
# Which side of a period `time <comparison> instant` bounds.
_LOWER = {"COMPARE_GREATERTHAN", "COMPARE_GREATERTHANOREQUALTO", "COMPARE_EQUAL"}
_UPPER = {"COMPARE_LESSTHAN", "COMPARE_LESSTHANOREQUALTO", "COMPARE_EQUAL"}
_TEMPLATE = "SELECT epoch_us(NULL::TIMESTAMPTZ)"


class Instants:
    """The connection's time zone is UTC."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection
        [(self._template,)] = connection.execute(
            "SELECT json_serialize_sql(?::VARCHAR)", [_TEMPLATE]
        ).fetchall()

    def of(self, expression: Node) -> datetime | None:
        try:
            instant = _literal(expression) or self._evaluated(expression)
        except (ValueError, OverflowError, duckdb.DataError, duckdb.ProgrammingError):
            return None
        return instant if instant and ALL_TIME.start < instant < ALL_TIME.end else None

    def period_of(self, conditions: Sequence[Node]) -> Period:
        """No row outside it meets all of `conditions`."""
        start, end = ALL_TIME.start, ALL_TIME.end
        for is_lower, expression in (bound for each in conditions for bound in _bounds(each)):
            if instant := self.of(expression):
                # The margin is for a bound in nanoseconds, which was rounded.
                start = max(start, instant - MICROSECOND) if is_lower else start
                end = end if is_lower else min(end, instant + 2 * MICROSECOND)
        return Period(start, end)

    def _evaluated(self, expression: Node) -> datetime | None:
        for node in nodes_in(expression):
            name = node.get("function_name", "now").lower()
            if node.get("class") not in _STEADY_CLASSES or not _STEADY_FUNCTIONS.fullmatch(name):
                return None
        query = json.loads(self._template)
        query["statements"][0]["node"]["select_list"][0]["arguments"][0]["expression"]["child"] = expression
        run = "FROM json_execute_serialized_sql(?::JSON)"
        [(micros,)] = self._connection.execute(run, [json.dumps(query)]).fetchall()
        return None if micros is None else from_micros(micros)


def _literal(expression: Node) -> datetime | None:
    """The forms that Grafana writes need no call of DuckDB."""
    kind = "timestamptz"
    while expression["class"] == "CAST":
        cast = expression.get("type_expr", {})
        kind, expression = cast.get("type_name", "").lower(), expression["child"]
        if kind not in ("timestamptz", "timestamp") or "children" in cast:
            return None
    literal = expression.get("literal", {})
    if literal.get("kind") != "STRING" or not _TIME.fullmatch(literal.get("text", "")):
        return None
    instant = datetime.fromisoformat(literal["text"])
    if not instant.utcoffset():
        return instant.replace(tzinfo=UTC)
    return instant.astimezone(UTC) if kind == "timestamptz" else None


def _bounds(condition: Node) -> Iterator[tuple[bool, Node]]:
    """Each bound on `time`, after whether it is a lower one."""
    kind, subject = condition["type"], condition.get("input") or condition.get("left") or {}
    if subject.get("column_names") != ["time"]:
        return
    if kind == "COMPARE_BETWEEN":
        yield from ((True, condition["lower"]), (False, condition["upper"]))
    if kind in _LOWER:
        yield True, condition["right"]
    if kind in _UPPER:
        yield False, condition["right"]
