"""The one line that most readers stop at. Only data that is there, recent and checked can make it good news."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from vdiscope.display import counted
from vdiscope.periods import ALL_TIME, MINUTE, Period
from vdiscope.query.records import Record
from vdiscope.reports.clock import duration_text
from vdiscope.reports.document import Level, Tile, Verdict, quantity
from vdiscope.reports.figures import benchmarks
from vdiscope.reports.scope import STALE_AFTER, Scope

# Most rules need readings over this long.
_FEWEST_MINUTES = 10


def absence(scope: Scope) -> Verdict | None:
    """The verdict if data is missing or has stopped, which outranks whatever the data says."""
    if not scope.stale:
        return None
    silent = any(each["kind"] == "silence" and each["lasts"] for each in scope.incidents)
    level: Level = "critical" if silent else "unknown"
    if scope.extent is None:
        return replace(_no_data(scope), level=level)
    before = f" It had {_tally(scope.incidents)}." if scope.incidents else ""
    return Verdict(
        level,
        f"No data since {scope.clock.text(scope.extent.end, year=True)}",
        f"The present state is unknown. This report covers the time before the data stopped.{before}",
    )


def _unjudged(scope: Scope) -> Verdict | None:
    """The verdict if the server was running at the end of the period, and its jobs were failing."""
    lags = scope.ask(
        """SELECT value FROM health WHERE metric = 'job_lag_seconds' AND time <= $end AND time > $end - $stale
           ORDER BY time DESC LIMIT 1""",
        stale=STALE_AFTER,
    )
    if not lags or (lag := timedelta(seconds=lags[0]["value"])) <= STALE_AFTER:
        return None
    return Verdict(
        "unknown",
        f"Findings are {duration_text(lag)} behind",
        "The jobs fail or cannot keep up, so the present state is unknown. The server's log says why.",
    )


def health_verdict(scope: Scope) -> Verdict:
    if verdict := absence(scope) or _unjudged(scope):
        return verdict
    if not scope.incidents:
        return _nothing_found(scope)
    lasting = [each for each in scope.incidents if each["lasts"]]
    ended = len(scope.incidents) - len(lasting)
    if not lasting:
        return Verdict("warning", f"{_tally(scope.incidents)}, now ended", _worst(scope.incidents[0]))
    headline = f"{_tally(lasting)} open" + (f", {ended} ended" if ended else "")
    return Verdict(lasting[0]["severity"], headline, _worst(lasting[0]))


def analysis_verdict(scope: Scope) -> Verdict:
    if scope.extent is None:
        return _benchmarks(scope) or _no_data(scope)
    if not scope.incidents:
        return _nothing_found(scope)
    worst = scope.incidents[0]
    lasting = sum(each["lasts"] for each in scope.incidents)
    some = f" {lasting}" if lasting < len(scope.incidents) else ""
    still = f",{some} still open when the data ends" if lasting else ""
    return Verdict(
        worst["severity"], _tally(scope.incidents) + still, f"{_worst(worst)} {overhang(scope)}".strip()
    )


def overhang(scope: Scope) -> str:
    """Why a card may show a worse reading than the tables of a chosen period do."""
    start, end = scope.period.start, scope.period.end
    outside = any(each["started_at"] < start or each["last_seen_at"] > end for each in scope.incidents)
    return "An incident is described whole, also where it reaches outside this period." * outside


def tiles(scope: Scope) -> list[Tile]:
    if scope.extent is None:
        return []
    ran, skipped = _checks(scope)
    users = scope.ask(
        "SELECT max(users) AS most FROM (SELECT sum(users) AS users FROM users_between($start, $end) GROUP BY time)"
    )[0]["most"]
    found = [Tile(f"{len(scope.hosts):,}", "machine" if len(scope.hosts) == 1 else "machines")]
    if users is not None:
        found.append(Tile(f"{users:,.0f}", "users at the peak"))
    severities: tuple[Level, ...] = ("critical", "warning")
    for severity in severities if ran or scope.incidents else ():
        lasting = [each["lasts"] for each in scope.incidents if each["severity"] == severity]
        count, noun = len(lasting), "critical incident" if severity == "critical" else "warning"
        state = f" ({sum(lasting):,} open)" if 0 < sum(lasting) < count else ""
        found.append(Tile(f"{count:,}", noun + "s" * (count != 1) + state, severity if count else None))
    if ran + skipped:
        found.append(Tile(f"{100 * ran // (ran + skipped)}%", "of checks had their data"))
    return found


def _benchmarks(scope: Scope) -> Verdict | None:
    """A tool's own totals are a result, though no rule reads them."""
    tests = benchmarks(scope).rows
    if not tests:
        return None
    name, unit = ("iops", "IOPS") if any(each["iops"] for each in tests) else ("requests_per_s", "requests/s")
    ranked = sorted(tests, key=lambda each: -(each[name] or 0))

    def result(test: Record) -> str:
        latency = "" if test["latency_ms"] is None else f" at {quantity(test['latency_ms'], 'ms')}"
        return f"{quantity(test[name], unit)}{latency}" if test[name] is not None else "no rate"

    best, last = ranked[0], ranked[-1]
    headline = result(best) if best is last else f"{len(tests)} tests, from {result(last)} to {result(best)}"
    said = [f"{'The test' if best is last else 'The fastest'}: {best['test']}."]
    if failing := [each["errors_pct"] for each in tests if each["errors_pct"]]:
        headline += f", with {'up to ' * (best is not last)}{quantity(max(failing), '%')} failing"
    rule = scope.site.rules.get("disk_latency")
    if rule and (
        slow := sum(bool(each["iops"]) and (each["latency_ms"] or 0) > rule.raise_level for each in tests)
    ):
        level = quantity(rule.raise_level, "ms")
        said.append(
            f"Latency is above the warning level of {level} in {counted(slow, 'test')}, at the load given."
        )
    return Verdict("answer", headline, " ".join(said))


def _no_data(scope: Scope) -> Verdict:
    if before := scope.over(Period(ALL_TIME.start, scope.period.start)).extent:
        detail = f"The newest data before it is from {scope.clock.text(before.end, year=True)}."
    elif scope.ask("SELECT time FROM samples WHERE time < $end LIMIT 1"):
        return Verdict(
            "unknown",
            "Nothing could be evaluated",
            "Values are stored, but no figure has come of them: the catalog knows none of these counters, "
            "or the jobs have yet to run. After `vdiscope import`, `vdiscope sql` can query them.",
        )
    else:
        detail = "No value is stored for it: none arrived, or every counter was blank."
    return Verdict("unknown", "No data in this period", f"Nothing could be evaluated. {detail}")


def _nothing_found(scope: Scope) -> Verdict:
    ran, skipped = _checks(scope)
    minutes = max((host["minutes"] for host in scope.hosts), default=0)
    length = scope.period.end - scope.period.start
    detail = f"{ran:,} of {counted(ran + skipped, 'check')} had the data to run. A check is one rule on one machine."
    if minutes < _FEWEST_MINUTES and scope.source and ran:
        return Verdict(
            "unknown", f"No incident found, but the capture covers only {counted(minutes, 'minute')}", detail
        )
    if minutes < _FEWEST_MINUTES:
        held = f"{counted(minutes, 'minute')} of counters" if minutes else "only timings"
        return Verdict(
            "unknown",
            "Too little data to judge",
            f"The period holds {held}, and most rules need {_FEWEST_MINUTES} minutes of data.",
        )
    if not ran:
        return Verdict("unknown", "No rule could run on these counters", "Each lacks one that it needs.")
    if skipped > ran:
        return Verdict("unknown", "No incident found, but most checks could not run", detail)
    if minutes * MINUTE < length / 2:
        covered = f"{duration_text(minutes * MINUTE)} of {duration_text(length)}"
        return Verdict("unknown", f"No incident found, but data covers only {covered}", detail)
    rest = f"; {counted(skipped, 'check')} could not run" if skipped else ""
    return Verdict("ok", f"No incident on {counted(len(scope.hosts), 'machine')}{rest}", detail)


def _checks(scope: Scope) -> tuple[int, int]:
    skipped = sum(check.why_not is not None for check in scope.checks)
    return len(scope.checks) - skipped, skipped


def _tally(incidents: Sequence[Record]) -> str:
    critical = sum(each["severity"] == "critical" for each in incidents)
    parts = {"critical incident": critical, "warning": len(incidents) - critical}
    return " and ".join(counted(count, noun) for noun, count in parts.items() if count)


def _worst(incident: Record) -> str:
    users = incident["users_affected"]
    culprit = f" Culprit: {incident['culprit']}." if incident["culprit"] else ""
    return f"Worst: {incident['summary']}" + (f" ({counted(users, 'user')})." if users else ".") + culprit
