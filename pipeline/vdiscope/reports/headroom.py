"""The capacity study as a verdict, a decision for each pool, and the evidence."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, time

from vdiscope.display import counted, some_of
from vdiscope.periods import DAY, Period
from vdiscope.reports.clock import Clock, day_text
from vdiscope.reports.document import Guide, Level, Plot, Section, Series, Table, Verdict, interval, quantity
from vdiscope.studies.capacity_results import Capacity, Growth, PoolCapacity, ResourceFit
from vdiscope.studies.decisions import limit_text

_MOST_POOLS = 12
_MOST_DOTS = 300
# A pool that runs out this soon leaves little time to buy hardware.
_SOON = 90 * DAY
_LAYERS = {"vm": "VM", "host": "host", "hypervisor": "host"}


def capacity_verdict(result: Capacity, today: date | None) -> Verdict:
    """The decision for the pool that is most pressed, and where the others stand."""
    if not result.pools:
        return Verdict("unknown", "Capacity could not be worked out", "No pool has users and load.")
    first, *others = _by_urgency(result, today)
    standing, action, *_ = first.decision
    states = {
        "Also short": [each for each in others if _is_short(each)],
        "Also full within three months": [e for e in others if not _is_short(e) and _is_pressed(e, today)],
        "With room": [
            each for each in others if _level(each, today) in ("ok", "answer") and not _is_short(each)
        ],
        "Not known": [each for each in others if _level(each, today) == "unknown" and not _is_short(each)],
    }
    rest = [f"{state}: {some_of([str(each.pool) for each in own])}." for state, own in states.items() if own]
    level = _level(first, today)
    if level == "ok" and states["Not known"]:
        level = "unknown"
    return Verdict(level, standing.removesuffix("."), " ".join([action, *rest]))


def _by_urgency(result: Capacity, today: date | None) -> list[PoolCapacity]:
    def key(pool: PoolCapacity) -> tuple[bool, date, float]:
        soon = pool.runs_out_on if pool.runs_out_on and _is_pressed(pool, today) else date.max
        spare = (pool.users_spare or 0) / max(pool.room.users, 1) if pool.room else float("inf")
        return not _is_short(pool), date.min if _is_short(pool) else soon, spare

    return sorted(result.pools, key=key)


def _is_short(pool: PoolCapacity) -> bool:
    return (pool.users_spare or 0) < 0


def _is_pressed(pool: PoolCapacity, today: date | None) -> bool:
    return bool(pool.runs_out_on and today and pool.runs_out_on - today <= _SOON)


def _level(pool: PoolCapacity, today: date | None) -> Level:
    if pool.room is None or (pool.asked and not pool.plan):
        return "unknown"
    if pool.asked:
        return "answer"
    if _is_short(pool) or _is_pressed(pool, today):
        return "warning"
    # Desktops may be spare while the hypervisors under them are full.
    return "ok" if pool.hosts else "unknown"


def headroom(result: Capacity, today: date | None = None) -> Table:
    headings = {
        "pool": "Pool",
        "hosts": "Hosts",
        "vms": "VMs",
        "users_peak": "Peak users",
        "wanted": "Users wanted",
        "users_n_plus_1": "Fit with one host lost",
        "interval": "95% interval",
        "spare": "Spare or short",
        "limit": "Limited by",
        "vms_to_add": "VMs to add",
        "hosts_to_add": "Hosts to add",
        "full": "Full by",
    }
    rows = []
    for pool in _by_urgency(result, today):
        row, spare, limit = pool.row, pool.users_spare, pool.room and pool.room.limit
        already = pool.room and (pool.users_peak or 0) > pool.room.users
        rows.append(
            row
            | {
                "wanted": row["users"] if pool.asked else None,
                "interval": interval(row["low"], row["high"]) if row["low"] != row["high"] else None,
                "spare": None if spare is None else f"{abs(spare):,} {'short' if spare < 0 else 'spare'}",
                "limit": limit and limit_text(limit).removeprefix("the "),
                "full": "already" if already else pool.runs_out_on and day_text(pool.runs_out_on),
            }
        )
    note = (
        "The peak is the busiest hour of the last week. Users fit while every warning level holds in busy hours, "
        "with the pool's largest host and its VMs gone."
    )
    return Table(
        "", headings, rows, note, "capacity", ("pool", "spare", "limit", "vms_to_add", "hosts_to_add")
    )


def capacity_sections(result: Capacity, today: date | None) -> list[Section]:
    """They follow `capacity_verdict`, which has the first pool's first two sentences."""
    pools, grown = _by_urgency(result, today), {each.pool: each for each in result.growth}
    sections = [Section("What to add", tables=[headroom(result, today)])]
    for place, pool in enumerate(pools[:_MOST_POOLS]):
        plots = [_growth_plot(grown[pool.pool], pool)] if pool.room and pool.pool in grown else []
        plots += [_fit_plot(fit) for fit in _limiting(result.fits, pool)]
        text = " ".join(pool.decision[0 if place else 2 :])
        sections.append(Section(f"Pool {pool.pool}", text, plots=plots))
    if rest := pools[_MOST_POOLS:]:
        rows = [{"pool": pool.pool, "decision": " ".join(pool.decision)} for pool in rest]
        table = Table("", {"pool": "Pool", "decision": "Decision"}, rows)
        sections.append(Section("The other pools", tables=[table], page_only=True))
    notes = [{"pool": pool.pool, "note": " ".join(pool.notes)} for pool in pools if pool.notes]
    return [
        *sections,
        Section(
            "Before you buy",
            tables=[Table("", {"pool": "Pool", "note": "Note"}, notes, file="capacity-notes")],
        ),
        Section("What a user costs", tables=[costs_table(result)], page_only=True),
    ]


def costs_table(result: Capacity) -> Table:
    headings = {
        "pool": "Pool",
        "layer": "On one",
        "title": "Figure",
        "unit": "Unit",
        "idle": "With no users",
        "per_user": "Each user adds",
        "limit": "Warning level",
        "users_per_host": "Users at that level",
    }
    rows = [
        vars(fit) | {"layer": _LAYERS[fit.layer], "users_per_host": fit.whole_users} for fit in result.fits
    ]
    note = (
        "Each line is that of the pool's middle machine, taken by itself, and the tightest decides. "
        "A host's memory is counted by the VMs that it holds. What a user adds leaves out the idle cost."
    )
    return Table("", headings, rows, note)


def _limiting(fits: Sequence[ResourceFit], pool: PoolCapacity) -> list[ResourceFit]:
    """The tightest line of each layer."""
    own = [fit for fit in fits if fit.pool == pool.pool and fit.points and fit.users_per_host]
    layers = dict.fromkeys(fit.layer for fit in own)
    return [
        min((f for f in own if f.layer == layer), key=lambda fit: fit.users_per_host or 0) for layer in layers
    ]


def _fit_plot(fit: ResourceFit) -> Plot:
    noun, users = _LAYERS[fit.layer], fit.users_per_host or 0
    has_vms = (fit.layer, fit.metric) == ("hypervisor", "cpu_pct")
    reach = max(users, *(load for load, _ in fit.points))
    line = [(load, fit.idle + fit.per_user * load) for load in (0, reach)]
    dots = sorted(fit.points)[:: 1 + len(fit.points) // _MOST_DOTS]
    return Plot(
        f"{fit.title} on one {noun}",
        fit.unit,
        [Series(f"a {noun} in a busy hour", dots, "dots"), Series("fitted line", line)],
        f"Each user adds {quantity(fit.per_user, fit.unit)}. Beyond the dots, the line is extrapolated."
        + " It is for the VMs that the host runs now, and each further one has an idle cost too." * has_vms,
        [Guide(f"warning {quantity(fit.limit, fit.unit)}", fit.limit, "warning")] if fit.limit else [],
        [Guide(f"reached at {counted(fit.whole_users or 0, 'user')}", users, "unknown")],
        x_title=f"users on the {noun}",
    )


def _growth_plot(growth: Growth, pool: PoolCapacity) -> Plot:
    def midnight(day: date) -> datetime:
        return datetime.combine(day, time(), UTC)

    days = [day for day, _ in growth.peaks]
    period = Period(midnight(min(days)), midnight(max(days))).widened(DAY / 2, DAY / 2)

    def points(users_by_day: Sequence[tuple[date, float]]) -> list[tuple[float, float]]:
        return [(midnight(day).timestamp(), users) for day, users in users_by_day]

    series = [Series("the day's busiest hour", points(growth.peaks), "bars")]
    series += [Series("trend", points(growth.trend))] if growth.trend else []
    fit = pool.room.users if pool.room else 0
    return Plot(
        "Users at the peak",
        "users",
        series,
        guides=[Guide(f"{fit:,} fit with one host lost", fit, "warning")],
        x_range=(period.start.timestamp(), period.end.timestamp()),
        x_ticks={
            at: label for at, label in Clock().ticks(period, 6).items() if at % DAY.total_seconds() == 0
        },
        x_text=lambda seconds: day_text(datetime.fromtimestamp(seconds, UTC)),
    )
