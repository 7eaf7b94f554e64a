"""Groups findings that have one cause.

Two findings that overlap in time are linked when they are about the same resource on one machine, or on a VM and
its hypervisor; when one is a symptom of the other; or when they begin together on like machines.
"""

import hashlib
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any

import polars as pl

from vdiscope.definitions.inventory import HYPERVISORS
from vdiscope.definitions.rules import Rule
from vdiscope.detect.rules import PACES, SPELL_GAP
from vdiscope.display import counted
from vdiscope.model.expressions import POOL_OR_STEM
from vdiscope.periods import ALL_TIME, Period, union
from vdiscope.store import derived
from vdiscope.store.table import Table

SLACK = timedelta(minutes=10)
_TOGETHER = timedelta(minutes=15)
# Launches and logons are sparse, so their trouble may begin before the first slow one and outlast the last.
_UNSEEN = pl.when(pl.col("rule_table") == "timings").then(PACES["timings"].hold).otherwise(timedelta(0))
_MAY_LAST_UNTIL = pl.col("last_seen_at") + pl.when("cleared").then(timedelta(0)).otherwise(_UNSEEN)
# A VM may feel a shortage this long before its hypervisor passes the level.
_FORESHADOWED = timedelta(hours=1)
_NAME = ("rule", "host", "pool", "instance")
FINDING_KEY = ("time", *_NAME)
Finding = Mapping[str, Any]


def group_findings(findings: pl.DataFrame, rules: Mapping[str, Rule]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The findings with their `incident_id` and `incident_until`, and the incidents."""
    if findings.is_empty():
        return findings, pl.DataFrame()
    findings = findings.sort(FINDING_KEY).with_row_index("id")
    findings = findings.with_columns(peers=POOL_OR_STEM, until=_MAY_LAST_UNTIL)
    links = _same_place(findings, rules)
    symptoms = set(links.filter("symptom")["id_right"])
    # A symptom with a cause of its own does not also tie its neighbours to that cause.
    unexplained = findings.filter(~pl.col("id").is_in(list(symptoms)))
    pairs = pl.concat([links.drop("symptom"), *_begun_together(unexplained)])
    findings = findings.with_columns(
        group=pl.Series(_components(findings.height, pairs.iter_rows())),
        symptom=pl.col("id").is_in(list(symptoms)),
    )
    groups: dict[int, list[Finding]] = {}
    for finding in findings.iter_rows(named=True):
        groups.setdefault(finding["group"], []).append(finding)
    incidents = pl.DataFrame(
        [{"group": group, **_incident(members, rules)} for group, members in groups.items()],
        infer_schema_length=None,
    ).with_columns(pl.col("group").cast(pl.Int64))
    return findings.join(incidents.select("group", "incident_id", "incident_until"), on="group"), incidents


def start_of_lasting(incidents: Table, time: datetime) -> datetime:
    """When the oldest incident that reaches `time` began, or `time` itself."""
    reaches = pl.col("incident_until") >= time
    starts = derived.read(incidents, Period(ALL_TIME.start, time), ["time"], where=reaches)["time"]
    return min([time, *starts])


def _same_place(findings: pl.DataFrame, rules: Mapping[str, Rule]) -> pl.DataFrame:
    """Pairs of a finding and one that it can account for: on the same machine, on its VMs, or in its pool."""
    causes = {name: rule.symptom_of for name, rule in rules.items()}
    slim = findings.select(
        "id",
        "time",
        "last_seen_at",
        "until",
        "rule",
        "rule_table",
        "kind",
        "resource",
        "severity",
        "host",
        "instance",
        "parent_host",
        pool="pool " + pl.col("peers"),
        # Only findings of one day are paired, or the pairs would grow with the square of history.
        day=pl.date_ranges(pl.col("time").dt.date(), (pl.col("until") + SLACK).dt.date()),
    ).explode("day")
    effects = slim.with_columns(
        causes=pl.col("rule").replace_strict(causes, default=[], return_dtype=pl.List(pl.String))
    )
    places = slim.with_columns(place=pl.coalesce("host", "pool"))
    pairs = pl.concat(
        places.lazy().join(effects.lazy().with_columns(place=key), on=["place", "day"])
        for key in ("host", "parent_host", "pool")
    )
    start, other_start = pl.col("time"), pl.col("time_right")

    def overlap(end: str) -> pl.Expr:
        return (start <= pl.col(f"{end}_right") + SLACK) & (other_start <= pl.col(end) + SLACK)

    alike = (pl.col("resource") == pl.col("resource_right")) & overlap("until")
    # A deviation can last for weeks, and must not swallow every later saturation.
    alike &= (pl.col("kind") == pl.col("kind_right")) | ((start - other_start).abs() <= _TOGETHER)
    # Nothing accounts for what another machine had long before.
    alike &= pl.col("host").eq_missing(pl.col("host_right")) | (
        other_start >= start - _FORESHADOWED - _UNSEEN
    )
    # Nor does one drive account for what befalls another long after.
    same = pl.all_horizontal(pl.col(name).eq_missing(pl.col(f"{name}_right")) for name in ("host", "rule"))
    drives = (
        same & (pl.col("rule_table") == "instance_minutes") & (pl.col("instance") != pl.col("instance_right"))
    )
    alike &= ~drives.fill_null(False) | ((start - other_start).abs() <= _FORESHADOWED)
    symptom = (
        pl.col("causes").list.contains(pl.col("resource"))
        & (pl.col("kind") == "saturation")
        & (other_start >= start - SLACK)
        & overlap("last_seen_at")
    )
    linked = pairs.filter(pl.col("id") != pl.col("id_right"), alike | symptom)
    # A symptom goes with the causes that began last, so a standing warning does not absorb each later trouble.
    cause, of_one = pl.col("symptom"), ("id_right", "symptom")
    latest, critical = pl.col("latest"), pl.col("severity") == "critical"
    return (
        linked.with_columns(symptom=symptom)
        .with_columns(latest=start >= start.max().over(of_one) - _TOGETHER)
        .filter(~cause | latest | (critical & ~(latest & critical).any().over(of_one)))
        .select("id", "id_right", "symptom")
        .collect()
    )


def _begun_together(findings: pl.DataFrame) -> Iterable[pl.DataFrame]:
    """Each finding with the one before it on a like machine, which links a whole pool in one pass."""
    everywhere = pl.when(pl.col("resource").is_in(["agent", "storage"])).then(pl.lit("shared by all"))
    for like in (pl.col("parent_host"), pl.col("peers"), everywhere):
        group = ["like", "resource", "kind"]
        time = pl.col("time")
        near = (time.diff() <= _TOGETHER + _UNSEEN) & (time <= pl.col("until").cum_max().shift() + SLACK)
        yield (
            findings.with_columns(like=like)
            .drop_nulls(["like", "host"])
            .select("id", id_right=pl.when(near).then(pl.col("id").shift()).over(group))
            .drop_nulls()
        )


def _components(count: int, pairs: Iterable[tuple[int, ...]]) -> list[int]:
    leader = list(range(count))

    def find(member: int) -> int:
        while leader[member] != member:
            leader[member] = member = leader[leader[member]]
        return member

    for one, other in pairs:
        first, second = sorted((find(one), find(other)))
        leader[second] = first
    return [find(member) for member in range(count)]


def _incident(members: list[Finding], rules: Mapping[str, Rule]) -> dict[str, Any]:
    """`members` are in order of their start."""
    order = {name: index for index, name in enumerate(rules)}
    cause = min(
        members,
        key=lambda each: (
            each["symptom"],
            each["kind"] == "deviation",
            each["host"] is not None,
            each["role"] not in HYPERVISORS,
            each["rule"] in rules and bool(rules[each["rule"]].symptom_of),
            order.get(each["rule"], len(order)),
        ),
    )
    roots = [each for each in members if each["resource"] == cause["resource"] and not each["symptom"]] or [
        cause
    ]
    host, pool = _culprit(roots, rules)
    hosts = {each["host"] for each in members} - {None}
    users = _users_affected(members)
    last_seen = max(each["last_seen_at"] for each in members)
    spell = _latest_spell(members)
    # The one found first, since a slower rule can later add a finding that began before it.
    first = min(
        members, key=lambda each: (each["found_at"] or each["time"], *(each[key] or "" for key in _NAME))
    )
    # One disk or application is named only if it is the only one at fault.
    instances = {each["instance"] for each in roots if each["host"] == cause["host"]}
    named = cause if len(instances) == 1 else {**cause, "instance": None}
    name = "|".join(str(first[key]) for key in (*_NAME, "time"))
    return {
        "incident_id": hashlib.sha256(name.encode()).hexdigest()[:12],
        "time": members[0]["time"],
        "ended_at": None if any(each["ended_at"] is None for each in members) else last_seen,
        "last_seen_at": last_seen,
        "incident_until": last_seen,
        **{key: cause[key] for key in ("rule", "kind", "resource")},
        "severity": "critical" if any(each["severity"] == "critical" for each in members) else "warning",
        "latest_severity": "critical" if spell and last_seen - spell.end <= SPELL_GAP else "warning",
        "critical_since": spell and spell.start,
        "critical_until": spell and spell.end,
        "host": host,
        "pool": pool,
        "hosts": len(hosts),
        "findings": len(members),
        "users_affected": users,
        "summary": _summary(named, host, pool, len(hosts - {host})),
    }


def _latest_spell(members: list[Finding]) -> Period | None:
    spells = union(
        Period(each["critical_since"], each["critical_until"] + SPELL_GAP)
        for each in members
        if each["critical_until"]
    )
    return Period(spells[-1].start, spells[-1].end - SPELL_GAP) if spells else None


def _culprit(roots: list[Finding], rules: Mapping[str, Rule]) -> tuple[str | None, str | None]:
    """The one machine that the findings point to, if there is one, and their pool."""

    def only(values: Iterable[str | None]) -> str | None:
        distinct = set(values)
        return distinct.pop() if len(distinct) == 1 else None

    host = only(each["host"] for each in roots)
    hypervisors = [each for each in roots if each["role"] in HYPERVISORS]
    shared = any(
        each["rule"] in rules and rules[each["rule"]].points_to_hypervisor(each["instance"]) for each in roots
    )
    if host is None and (hypervisors or shared):
        host = only(each["parent_host"] or each["host"] for each in roots)
    own = [each for each in roots if each["host"] == host] or roots
    pools = (only(each["pool"] for each in chosen) for chosen in (own, hypervisors))
    return host, next(filter(None, pools), None if host else only(each["peers"] for each in roots))


def _users_affected(members: list[Finding]) -> float | None:
    """Each machine's most users, counting a VM only if its hypervisor or pool does not already."""
    users: dict[str, float] = {}
    for each in members:
        if each["users_affected"] is not None:
            key = each["host"] or f"pool {each['pool']}"
            users[key] = max(users.get(key, 0), each["users_affected"])
    within = {
        each["host"] for each in members if users.keys() & {each["parent_host"], f"pool {each['peers']}"}
    }
    return sum(count for key, count in users.items() if key not in within) if users else None


def _summary(cause: Finding, host: str | None, pool: str | None, others: int) -> str:
    summary, machines = str(cause["title"]), counted(others, "machine")
    if cause["host"] is None:
        summary += f" in {pool}"
    elif host is None:
        summary += f" on {machines}" + (f" in {pool}" if pool else "")
    else:
        summary += f" on {host}" + (
            f" ({cause['instance']})" if cause["instance"] and cause["host"] == host else ""
        )
        summary += f", with {machines} affected" if others else ""
    if cause["expected"] and cause["severity"] == "warning":
        summary += f", by up to {abs(cause['peak'] / cause['expected'] - 1):.0%}"
    return summary
