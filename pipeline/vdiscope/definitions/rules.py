"""Rules: when a metric becomes a finding, and when it stops being one."""

import re
from typing import Literal

from pydantic import Field, model_validator

from vdiscope.config.folder import DataFolder
from vdiscope.config.tomlfile import Model, Place
from vdiscope.definitions.entries import entries, require_column_name
from vdiscope.definitions.inventory import HYPERVISORS, Role

RuleTable = Literal[
    "host_minutes",
    "instance_minutes",
    "user_minutes",
    "process_minutes",
    "leaks",
    "timings",
    "connections",
    "broker_machines",
    "host_hours",
    "site_baselines",
    "contacts",
]
_LEVELS = {"raise_level", "critical_level", "clear_level", "immediate_level", "minutes", "count"}


class RuleFields(Model):
    """docs/customising.md explains the keys."""

    title: str
    kind: Literal["saturation", "deviation", "silence"] = "saturation"
    resource: str = "other"
    symptom_of: list[str] = []
    blames_hypervisor: bool = False
    guests_own: str | None = None
    forecast: bool = False
    felt: bool = False
    table: RuleTable = "host_minutes"
    metric: str
    unit: str | None = None
    timing_kind: str | None = None
    by_pool: bool = False
    person_in_instance: str | None = None
    only: str | None = None
    when: str | None = None
    scale: str | None = None
    raise_level: float
    critical_level: float | None = None
    clear_level: float
    immediate_level: float | None = None
    minutes: int = Field(default=1, ge=1, le=240)
    count: int | None = Field(default=None, ge=1, le=8)
    not_on: list[Role] = []
    expected_on: list[Role] | None = None
    enabled: bool = True
    source: str
    advice: str
    advice_by_role: dict[Role | Literal["hypervisor"], str] = {}
    advice_if_load_rose: str | None = None
    advice_if_service_slowed: str | None = None

    @property
    def sign(self) -> int:
        """1 if high values are bad, and -1 if low ones are."""
        return 1 if self.clear_level <= self.raise_level else -1

    @property
    def readings(self) -> int:
        """The fewest readings that raise it, so that two stray ones cannot span the duration."""
        return self.count or min(self.minutes, 3)

    @model_validator(mode="after")
    def _consistent(self) -> "RuleFields":
        if self.critical_level is not None and (self.critical_level - self.raise_level) * self.sign < 0:
            raise ValueError("raise_level must lie between clear_level and critical_level")
        if (self.table == "timings") != (self.timing_kind is not None):
            raise ValueError('timing_kind goes with table = "timings"')
        if self.by_pool and self.table != "timings":
            raise ValueError('by_pool goes with table = "timings"')
        for key in ("guests_own", "person_in_instance"):
            try:
                re.compile(getattr(self, key) or "")
            except re.error as error:
                raise ValueError(f"{key} is not a regular expression: {error}") from None
        if self.scale and self.raise_level <= 0:
            raise ValueError("with scale, raise_level is a multiple and must be above 0")
        return self


class Rule(RuleFields):
    name: str
    place: Place

    def baseline_inputs(self) -> set[str]:
        """What the machine's baseline must state for this rule to apply to it."""
        return set(re.findall(r"\bbaseline_\w+", self.scale or ""))

    def points_to_hypervisor(self, instance: str | None) -> bool:
        return self.blames_hypervisor and not (self.guests_own and re.search(self.guests_own, instance or ""))

    def advice_for(self, role: str | None, *, load_rose: bool | None = None) -> str:
        """`load_rose` is False if the load stayed as it was, and None if that is not known."""
        by_load = {True: self.advice_if_load_rose, False: self.advice_if_service_slowed, None: None}
        own = next((text for name, text in self.advice_by_role.items() if name == role), None)
        of_hypervisors = self.advice_by_role.get("hypervisor") if role in HYPERVISORS else None
        return by_load[load_rose] or own or of_hypervisors or self.advice

    def expected(self, role: str | None) -> bool:
        """Whether a machine of this role that lacks the counters is worth telling about."""
        return role not in self.not_on and (self.expected_on is None or role in self.expected_on)


def load_rules(folder: DataFolder) -> dict[str, Rule]:
    """Those that are off too. A later entry for a known rule changes only the keys it gives."""
    rules: dict[str, Rule] = {}
    for name, content, place in entries(folder, "rules"):
        require_column_name(name, place)
        known = rules.get(name)
        inherited = known.model_dump(include=set(RuleFields.model_fields)) if known else {}
        if known and content.keys() & _LEVELS:
            inherited["source"] = f"Set by this site in {place.path.name}."
        # What a site says itself is not overruled by the finer points of the built-in rule.
        if "advice" in content:
            inherited = {key: value for key, value in inherited.items() if not key.startswith("advice_")}
        if "minutes" in content:
            inherited.pop("immediate_level", None)
        fields = place.check(RuleFields, inherited | content)
        if fields.table == "contacts" and name != "silence":
            raise place.at("table").error("only the rule silence reads this table")
        if known and fields.sign != known.sign:
            raise place.error(f"clear_level ({fields.clear_level:g}) is on the wrong side of raise_level")
        rules[name] = Rule.model_construct(**dict(fields), name=name, place=place)
    return rules
