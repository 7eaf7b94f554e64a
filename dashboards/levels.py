"""Turns rules into Grafana thresholds, so that no level is written twice."""

from collections.abc import Mapping
from typing import Any

from vdiscope.definitions.rules import Rule

# Nothing is ever green: Grafana gives a missing value the colour of the lowest step.
NORMAL, WARNING, CRITICAL = "text", "orange", "red"


def with_levels(node: Any, rules: Mapping[str, Rule]) -> Any:
    """A copy of dashboard JSON, in which each set of thresholds that names a `rule` has that rule's levels."""
    if isinstance(node, list):
        return [with_levels(each, rules) for each in node]
    if not isinstance(node, dict):
        return node
    if "rule" in node and "steps" in node:
        return node | {"steps": _steps(rules.get(node["rule"]))}
    return {key: with_levels(value, rules) for key, value in node.items()}


def _steps(rule: Rule | None) -> list[dict[str, Any]]:
    """A rule that is switched off has no levels, and neither has one whose levels differ by machine."""
    levels: list[float] = []
    colours = [NORMAL]
    if rule and not rule.scale:
        for level, colour in ((rule.raise_level, WARNING), (rule.critical_level, CRITICAL)):
            if level is not None:
                levels.append(level)
                colours.append(colour)
        if rule.sign < 0:
            levels.reverse()
            colours.reverse()
    return [{"value": level, "color": colour} for level, colour in zip([None, *levels], colours, strict=True)]
