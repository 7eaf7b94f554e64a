"""Fits the checks to a capture's kind of file, which is asked only for what it can give."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from vdiscope.query.coverage import Coverage

Source = Literal["perfmon", "esxtop"]
# The catalog's `needs` lists the alternatives, and names those of a hypervisor by their tool.
_ALTERNATIVES = re.compile(r", (?:or )?(?=vSphere|esxtop|every [\w ]+ of esxtop)")
_OF_A_HYPERVISOR = re.compile("vSphere|esxtop")
_OF_WINDOWS = re.compile(r"\\|inside the VM")
_OF_AN_AGENT = re.compile(r"needs \w+ timings")


def fitted(checks: Sequence[Coverage], source: Source | None) -> list[Coverage]:
    if source is None:
        return list(checks)
    kept = []
    for check in checks:
        if check.why_not is None:
            kept.append(check)
        elif why_not := _fitted(check.why_not, source):
            kept.append(replace(check, why_not=why_not))
    return kept


def _fitted(why_not: str, source: Source) -> str | None:
    if _OF_AN_AGENT.fullmatch(why_not):
        return None
    opening = "needs some disk I/O, with " if why_not.startswith("needs some disk I/O, with ") else "needs "
    ways = _ALTERNATIVES.split(why_not.removeprefix(opening))
    if not any(_OF_A_HYPERVISOR.search(way) or _OF_WINDOWS.search(way) for way in ways):
        return why_not
    own = [
        way for way in ways if ("esxtop" in way if source == "esxtop" else not _OF_A_HYPERVISOR.search(way))
    ]
    return opening + own[0] if own else None
