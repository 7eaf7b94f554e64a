"""As much of OData v4 as a client of Citrix Monitor uses, over Polars frames.

A date is a column of milliseconds since 1970, known by its name. It becomes text only in a reply.
"""

import bisect
import math
import operator
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import polars as pl

MAX_DEPTH = 2
OPERATORS = {name: getattr(operator, name) for name in ("eq", "ne", "gt", "ge", "lt", "le")}
GUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
DATE = re.compile(r"\d{4}-\d\d-\d\d(T\d\d:\d\d(:\d\d(\.\d{1,12})?)?(Z|[+-]\d\d:\d\d))?")
CONSTANTS = {"null": None, "true": True, "false": False}


class QueryError(Exception):
    status = 400


class UnsupportedError(QueryError):
    """Valid OData that the mock does not implement."""

    status = 501


def is_date(name):
    return name.endswith("Date") or name == "SessionIdleTime"


def known(name, frame):
    if "/" in name:
        raise UnsupportedError(f"The mock does not follow paths such as '{name}'.")
    if name not in frame.columns:
        raise QueryError(f"Could not find a property named '{name}'.")
    return name


@dataclass
class Condition:
    """`bounds` has the least and greatest value that some dates can have in a matching row."""

    expr: pl.Expr
    bounds: dict = field(default_factory=dict)

    def __and__(self, other):
        bounds = self.bounds | other.bounds
        for name in self.bounds.keys() & other.bounds.keys():
            lows, highs = zip(self.bounds[name], other.bounds[name], strict=True)
            bounds[name] = max(lows), min(highs)
        return Condition(self.expr & other.expr, bounds)

    def __or__(self, other):
        bounds = {}
        for name in self.bounds.keys() & other.bounds.keys():
            lows, highs = zip(self.bounds[name], other.bounds[name], strict=True)
            bounds[name] = min(lows), max(highs)
        return Condition(self.expr | other.expr, bounds)


def parse_filter(text, frame):
    tokens = re.findall(r"'(?:[^']|'')*'|[()]|[^\s()]+", text)[::-1]

    def take():
        if not tokens:
            raise QueryError(f"Expression expected at the end of '{text}'.")
        return tokens.pop()

    def skip(word):
        return tokens[-1:] == [word] and take()

    def either():
        condition = both()
        while skip("or"):
            condition |= both()
        return condition

    def both():
        condition = term()
        while skip("and"):
            condition &= term()
        return condition

    def term():
        if skip("not"):
            return Condition(~term().expr)
        if not skip("("):
            name, comparison = take(), take()
            if comparison in ("(", "in"):
                raise UnsupportedError("The mock has no functions and no 'in'.")
            return _comparison(known(name, frame), comparison, take(), frame)
        condition = either()
        if not skip(")"):
            raise QueryError(f"')' or operator expected in '{text}'.")
        return condition

    condition = either()
    if tokens:
        raise QueryError(f"Syntax error at '{tokens[-1]}' in '{text}'.")
    return condition


def _comparison(name, comparison, token, frame):
    if comparison not in OPERATORS:
        raise QueryError(f"Syntax error at '{comparison}'.")
    column, value = pl.col(name), _literal(name, frame[name].dtype, token)
    if comparison == "ne":
        return Condition(column.ne_missing(value))
    if value is None:
        return Condition(column.is_null() & (comparison == "eq"))
    expr = OPERATORS[comparison](column, value).fill_null(False)
    if not is_date(name):
        return Condition(expr)
    low = -math.inf if comparison in ("lt", "le") else value
    high = math.inf if comparison in ("gt", "ge") else value
    return Condition(expr, {name: (low, high)})


def _literal(name, dtype, token):
    if token == "null" or (dtype == pl.Boolean and token in CONSTANTS):
        return CONSTANTS[token]
    if is_date(name):
        if DATE.fullmatch(token):
            try:
                time = datetime.fromisoformat(token if "T" in token else f"{token}T00:00Z")
            except ValueError as error:
                raise QueryError(f"'{token}' is not a date.") from error
            value = (time - datetime.fromtimestamp(0, UTC)) / timedelta(milliseconds=1)
            return int(value) if value.is_integer() else value
    elif dtype.is_numeric():
        if re.fullmatch(r"-?\d+(\.\d+)?", token):
            return float(token) if "." in token else int(token)
    elif dtype == pl.String and name.endswith(("Id", "Key")):
        if GUID.fullmatch(token):
            return token.lower()
    elif dtype == pl.String and re.fullmatch("'.*'", token):
        return token[1:-1].replace("''", "'")
    raise QueryError(f"A binary operator with incompatible types was detected: {name} and {token}.")


def parse_order(text, frame):
    """Pairs of a name and whether it descends."""
    order = {}
    for item in text.split(","):
        match = re.fullmatch(r"\s*(\S+)(?:\s+(asc|desc))?\s*", item)
        if not match or match[1] in order:
            raise QueryError(f"Syntax error in '{text}'.")
        order[known(match[1], frame)] = match[2] == "desc"
    return tuple(order.items())


def whole_number(options, name, default):
    if name not in options:
        return default
    if not options[name].isdecimal():
        raise QueryError(f"Invalid value '{options[name]}' for {name}: it must be a non-negative integer.")
    return int(options[name])


def matching(frame, order, condition, enough):
    """The matching rows of a frame that is sorted by `order`. It may stop once it has `enough` of them."""
    if condition is None:
        return frame
    name, descends = order[0]
    if name in condition.bounds and not descends:
        column, (low, high) = frame[name], condition.bounds[name]
        first = bisect.bisect_left(column, low, lo=column.null_count())
        frame = frame[first : bisect.bisect_right(column, high, lo=first)]
    length = 2 * enough
    while True:
        rows = frame.head(min(length, len(frame))).filter(condition.expr)
        if len(rows) >= enough or length >= len(frame):
            return rows
        length *= 8


def shaped(rows, set_name, options, follow, depth=0):
    """The rows under `$select` and `$expand`.

    `follow(set, property)` gives the set that a property leads to, its frame in the order of its key, the
    column here, the column there, and whether it is a collection.
    """
    names = [name.strip() for name in options.get("$select", "*").split(",")]
    expansions = dict(_expansion(item) for item in _split(options.get("$expand", ""), ","))
    if expansions and depth == MAX_DEPTH:
        raise QueryError(f"The $expand path is too deep. The maximum depth allowed is {MAX_DEPTH}.")
    names = rows.columns if "*" in names else [known(n, rows) for n in names if n not in expansions]
    columns = {name: _date_text(name) if is_date(name) else pl.col(name) for name in names}
    for name, inner in expansions.items():
        target, others, here, there, is_many = follow(set_name, name)
        if is_many or others.is_empty():
            others = others.filter(pl.col(there).is_in(rows[here].implode()))
        else:
            found = others[there].search_sorted(rows[here].drop_nulls())
            others = others[found.clip(upper_bound=len(others) - 1).unique()]
        if "$filter" in inner:
            others = others.filter(parse_filter(inner["$filter"], others).expr)
        values = shaped(others, target, inner, follow, depth + 1).to_struct(name)
        related = pl.DataFrame([others[there].alias(here), values])
        if is_many:
            related = related.group_by(here).agg(name)
        rows = rows.join(related, on=here, how="left", maintain_order="left")
        columns[name] = pl.col(name).fill_null([]) if is_many else pl.col(name)
    return rows.select(**columns)


def _date_text(name):
    text = pl.col(name).cast(pl.Int64).cast(pl.Datetime("ms")).cast(pl.String)
    return text.str.replace(" ", "T", literal=True).str.strip_chars_end("0").str.strip_suffix(".") + "Z"


def _expansion(item):
    match = re.fullmatch(r"(\w+)(?:\((.*)\))?", item)
    if not match:
        raise QueryError(f"Term '{item}' is not valid in an $expand expression.")
    options = dict(option.partition("=")[::2] for option in _split(match[2] or "", ";"))
    if others := options.keys() - {"$select", "$expand", "$filter"}:
        raise UnsupportedError(f"The mock has no {min(others)} inside $expand.")
    return match[1], options


def _split(text, separator):
    """Splits outside parentheses."""
    parts, depth = [""], 0
    for character in text:
        depth += (character == "(") - (character == ")")
        if character == separator and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part.strip()]
