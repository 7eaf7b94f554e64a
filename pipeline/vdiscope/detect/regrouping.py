"""Works out again the findings and incidents near a change, and leaves all others as they are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime, timedelta

import polars as pl

from vdiscope.definitions.rules import Rule
from vdiscope.detect import silence
from vdiscope.detect.clocks import slow_clocks
from vdiscope.detect.episodes import LONGEST_LULL, episodes, read_findings
from vdiscope.detect.findings import findings, with_finding_start
from vdiscope.detect.incidents import group
from vdiscope.detect.people import distinct, users_affected
from vdiscope.detect.rules import FINDING_KEY
from vdiscope.detect.summaries import Candidate, Summary, summarise
from vdiscope.periods import ALL_TIME, DAY, HOUR, MINUTE, Period, cutoff, floor, now, union
from vdiscope.store import derived
from vdiscope.store.declaration import NO_TIME, Work
from vdiscope.store.table import Columns, Table

# An incident that ended longer than this from a change is settled, even if a lasting one overlaps it.
_SETTLED_AFTER = 32 * DAY
_LIVE = pl.col("live_agent") | pl.col("live_vsphere")


@dataclass(frozen=True)
class _Frontier:
    """The end of the newest data, which decides what still lasts and who is silent."""

    any: datetime
    live: datetime | None
    # How slow the clocks of some machines are.
    behind: Mapping[str, timedelta]


def regroup(work: Work) -> None:
    tables, marks = work.tables, work.watermarks
    has_feeds = bool(tables["contacts"].files())
    live = (
        (_newest(tables["host_minutes"], _LIVE) or _newest(tables["timings"], silence.LIVE_PROBE))
        if has_feeds
        else None
    )
    # While a broker is polled, time goes on even if every agent stops.
    polled = _newest(tables["broker_machines"])
    live = live and max(live, polled or live)
    newest = max(
        filter(
            None, (_newest(tables["host_minutes"]), _newest(tables["timings"]), polled, work.silent_until)
        ),
        default=None,
    )
    frontier = _Frontier(newest or now(), live and (work.silent_until or live), slow_clocks(work))
    # Where the newest data is, and where it was when findings were last judged as lasting or ended.
    edges = [each for each in (live, newest, marks.get("newest_live"), marks.get("newest")) if each]
    # One that lasts on a machine whose clock is slow lies further back.
    lasting = derived.read(
        tables["incidents"], ALL_TIME, ["last_seen_at"], where=pl.col("ended_at").is_null()
    )
    changed = [work.period, *(Period(edge, edge + MINUTE) for edge in {*edges, *lasting["last_seen_at"]})]
    for period in union(each.widened(HOUR, LONGEST_LULL) for each in changed):
        _regroup(work, period, frontier)
    if newest:
        marks["newest"] = newest
    if live and live != marks.get("newest_live"):
        marks["newest_live"], marks["newest_live_seen_at"] = live, now()


def start_of_lasting(incidents: Table, time: datetime) -> datetime:
    """When the oldest incident that reaches `time` began, or `time` itself."""
    reaches = pl.col("incident_until") >= time
    starts = derived.read(incidents, Period(ALL_TIME.start, time), ["time"], where=reaches)["time"]
    return min([time, *starts])


def _regroup(work: Work, changed: Period, frontier: _Frontier) -> None:
    """An incident that reaches the change is weighed again against all that it overlaps, and so are those."""
    tables, expired = work.tables, cutoff(work.site.config.retention.derived_days)
    limits = changed.widened(_SETTLED_AFTER, _SETTLED_AFTER)
    stored = work.read(
        "incidents", Period(ALL_TIME.start, limits.end), ["incident_id", "time", "incident_until"]
    )
    (near,) = _hull(changed, _reaching(stored, changed)).within([limits])
    if near.end <= expired:
        return
    near = Period(max(near.start, expired), near.end)
    opened = _reaching(stored, near)
    span, is_open = _hull(near, opened), pl.col("incident_id").is_in(opened["incident_id"].implode())
    # A run that died may have left rows of incidents that it did not get to store.
    is_open |= ~pl.col("incident_id").is_in(stored["incident_id"].implode()) & (pl.col("time") < near.end)

    parts = with_finding_start(_parts(work, span, frontier))
    found = findings(parts, frontier.any, frontier.behind).join(
        work.read("culprits", span), on=FINDING_KEY, how="left", nulls_equal=True
    )
    # Findings that `span` cuts short belong to incidents that stay, and their stored rows are whole.
    around = work.read("findings", Period(start_of_lasting(tables["incidents"], span.start), span.end))
    members = around.filter(is_open).select(*FINDING_KEY, member=True)
    staying = around.filter(~is_open, (pl.col("last_seen_at") < near.start) | (pl.col("time") >= near.end))
    is_near = (pl.col("last_seen_at") >= near.start) & (pl.col("time") < near.end)
    found = found.join(members.unique(), on=FINDING_KEY, how="left", nulls_equal=True).filter(
        is_near | pl.col("member")
    )

    shapes = {output.name: output.columns for output in work.job.outputs}
    people = _people(work.read("finding_people", span.widened(MINUTE, NO_TIME)), parts)
    rules = {
        name: rule.model_copy(update={"unit": work.site.unit_of(rule)})
        for name, rule in work.site.rules.items()
    }
    grouped = tables_of(found, staying, people, rules, shapes)
    replaced = is_open | pl.col("incident_id").is_in(grouped["incidents"]["incident_id"].implode())
    # Incidents go last, since they say what the next run has to read.
    for name in shapes:
        work.replace(name, grouped[name], _hull(span, grouped["incidents"]), only=replaced)


def tables_of(
    found: pl.DataFrame,
    settled: pl.DataFrame,
    people: pl.DataFrame,
    rules: Mapping[str, Rule],
    shapes: Mapping[str, Columns],
) -> dict[str, pl.DataFrame]:
    """The rows of `findings`, `causes`, `affected_people` and `incidents`, from numbered findings and their people."""
    frames = (
        derived.conformed(rows, shapes["findings"]).with_columns(pl.col("depth").fill_null(0), settled=flag)
        for rows, flag in ((found, False), (settled, True))
    )
    summaries, candidates, names = [], [], [""] * found.height
    for incident in group(episodes(read_findings(pl.concat(frames), rules))):
        summary, weighed = summarise(incident)
        summaries.append(summary)
        candidates += weighed
        for episode in incident.episodes:
            for finding in episode.findings:
                names[finding.row] = summary.incident_id
    incidents = _frame(summaries, Summary, shapes["incidents"])
    found = found.with_columns(incident_id=pl.Series(names, dtype=pl.String))
    people = people.join(found.select("finding", "incident_id", "host"), on="finding")
    named = distinct(people, "finding").group_by("finding").len("named")
    about = incidents.select("incident_id", "time", "incident_until")
    return {
        "findings": found.join(named, on="finding", how="left")
        .with_columns(users_affected=pl.max_horizontal("users_affected", "named"))
        .join(about.drop("time"), on="incident_id"),
        "causes": _frame(candidates, Candidate, shapes["causes"]),
        "affected_people": people.sort("seen", "session_host")
        .group_by("incident_id", pl.col("person").str.to_lowercase())
        .agg(user_name=pl.col("person").min(), host=pl.col("session_host").last())
        .join(about, on="incident_id"),
        "incidents": incidents.join(users_affected(found, people), on="incident_id", how="left"),
    }


def _frame(records: Sequence[object], kind: type, shape: Columns) -> pl.DataFrame:
    schema = derived.schema_of(shape)
    return pl.DataFrame(
        pl.Series(
            each.name, [getattr(record, each.name) for record in records], schema[each.name], strict=False
        )
        for each in fields(kind)
    )


def _parts(work: Work, span: Period, frontier: _Frontier) -> pl.DataFrame:
    longest = silence.RETIRED_AFTER + MINUTE
    edges = work.read("contacts", span.widened(longest, longest))
    silent = silence.silences(edges, work.site.silence, frontier.live, frontier.behind)
    silent = derived.conformed(silent, work.tables["finding_parts"].columns)
    return pl.concat([work.read("finding_parts", span), silent])


def _people(people: pl.DataFrame, parts: pl.DataFrame) -> pl.DataFrame:
    """Each person with the number of their finding. Those of a silence are filed under the minute before it."""
    start = pl.col("time") + pl.when(pl.col("rule_table") == "contacts").then(MINUTE).otherwise(NO_TIME)
    return (
        people.with_columns(start)
        .join(parts.select(*FINDING_KEY, "finding"), on=FINDING_KEY, nulls_equal=True)
        .group_by("finding", "person", "session_host")
        .agg(seen=pl.col("time").max())
    )


def _reaching(incidents: pl.DataFrame, period: Period) -> pl.DataFrame:
    return incidents.filter(pl.col("time") < period.end, pl.col("incident_until") >= period.start)


def _hull(period: Period, incidents: pl.DataFrame) -> Period:
    start, end = incidents.select(pl.col("time").min(), pl.col("incident_until").max() + MINUTE).row(0)
    return Period(min(period.start, start or period.start), max(period.end, end or period.end))


def _newest(table: Table, where: pl.Expr | bool = True) -> datetime | None:
    """The end of the last minute with a row. An agent whose clock is ahead does not move it past the present."""
    past = Period(ALL_TIME.start, now() + MINUTE)
    for file in reversed(table.files_in(past)):
        times = derived.read(table, file.period.within([past])[0], ["time"], where=where)["time"]
        if isinstance(last := times.max(), datetime):
            return floor(last, MINUTE) + MINUTE
    return None
