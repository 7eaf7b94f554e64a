"""Puts narrow scans in the place of views and macros, and shortens long lists of machines."""

import re

from vdiscope.query.narrowing.instants import Instants
from vdiscope.query.narrowing.scans import MACROS, Scans
from vdiscope.query.narrowing.sources import Node, Source, sources_in
from vdiscope.query.views import words_in

_NAME = r"'[^'\x1f]*+'(?:'[^'\x1f]*+')*+"
_LONG_LIST = re.compile(
    rf"""(?<=host IN \()(?P<names>{_NAME}(?:,{_NAME}){{99,}}+)(?=\))|'[^']*+'|"[^"]*+"|--[^\r\n]*+"""
)
# Other ways to quote and to comment, which `_LONG_LIST` would misread.
_OTHER_QUOTES = ("$", "\\", "/*")


def with_short_lists(sql: str) -> str:
    """Grafana writes "All" as every machine's name. As one text, 10,000 names take no time to parse and bind."""

    def shortened(found: re.Match[str]) -> str:
        if not found["names"]:
            return found[0]
        names = "\x1f".join(name[1:-1] for name in re.findall(_NAME, found["names"]))
        return f"SELECT unnest(string_split('{names}', chr(31)))"

    return sql if any(each in sql for each in _OTHER_QUOTES) else _LONG_LIST.sub(shortened, sql)


def narrowed(sql: str, statement: Node, scans: Scans, instants: Instants) -> tuple[str, str]:
    """The new query, and the parts of it that are as they were. `statement` is the parse tree of `sql`."""
    # The parser replaces unusual spaces first, which shifts the places that it reports.
    if not sql.isascii() and re.search(r"[^\w\x00-\x7f]", sql):
        return sql, sql
    text = rest = sql.encode()
    words = words_in(sql)
    for source in sorted(sources_in(statement), key=lambda each: -each.node["query_location"]):
        if scan := _scan(source, words, scans, instants):
            start, alias = source.node["query_location"], source.alias.replace('"', '""')
            end = start + source.node["query_location_length"]
            text = text[:start] + f' ({scan}) AS "{alias}" '.encode() + text[end:]
            rest = rest[:start] + b" " + rest[end:]
    return text.decode(), rest.decode()


def _scan(source: Source, words: set[str], scans: Scans, instants: Instants) -> str | None:
    if "function" not in source.node:
        known = scans.has_view(source.name)
        return scans.view(source.name, words, instants.period_of(source.conditions)) if known else None
    arguments = source.node["function"].get("arguments", [])
    if source.name not in MACROS or len(arguments) != 2 or any("name" in each for each in arguments):
        return None
    start, end = (instants.of(each["expression"]) for each in arguments)
    return scans.macro(source.name, words, start, end) if start and end else None
