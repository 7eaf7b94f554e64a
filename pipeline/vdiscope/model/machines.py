"""The machines of the estate: one name, role and pool for each on each day, and where each fact came from."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import polars as pl

from vdiscope.definitions.inventory import HYPERVISORS, Inventory
from vdiscope.definitions.names import Naming, full_name, short_name
from vdiscope.model.expressions import DAY_OF, NAME_STEM, each_name
from vdiscope.model.roles import EVIDENCE

# So a session host is no desktop on a quiet weekend, and a VM keeps its pool while vSphere is not read.
EVIDENCE_LASTS = timedelta(days=7)
# A machine whose clock says an earlier time has lost it.
CLOCKS_FROM = datetime(2000, 1, 1, tzinfo=UTC)
# What the rows of the other tables take from their machine.
FACTS = ("role", "pool", "counts_users", "machines_with_name")
_DAY = ["time", "host"]
_PLACES = ["parent", "cluster", "broker_pool"]


@dataclass(frozen=True)
class Estate:
    """The stored machines of a period in which each name stands for one machine."""

    names: pl.DataFrame
    machines: pl.DataFrame
    naming: Naming

    def hosts(self, spellings: pl.Series, vm_ids: pl.Series | None = None) -> pl.Series:
        asked = pl.DataFrame({"name": each_name(spellings, full_name)})
        asked = asked.with_columns(vm_id=pl.lit(vm_ids, pl.String))
        found = asked.join(
            self.names, on=["name", "vm_id"], how="left", nulls_equal=True, maintain_order="left"
        )
        if found["host"].null_count() == spellings.null_count():
            return found["host"]
        return found["host"].fill_null(each_name(spellings, self.naming.machine))

    def with_facts(self, rows: pl.DataFrame) -> pl.DataFrame:
        facts = self.machines.select("host", *FACTS, day="time")
        return rows.with_columns(day=DAY_OF).join(facts, on=["day", "host"], how="left").drop("day")


def namesakes(identities: pl.DataFrame) -> frozenset[str]:
    """The full names that keep their domain: of those with one short name, all but the one measured first."""
    first = pl.col("first_seen")
    names = identities.group_by("full_name").agg(first.filter(first >= CLOCKS_FROM).min())
    names = names.with_columns(short=each_name(names["full_name"], short_name))
    names = names.filter(pl.col("short") != pl.col("full_name")).filter(pl.len().over("short") > 1)
    earliest = (first == first.min()).fill_null(False)
    return frozenset(names.filter(~(earliest & (earliest.sum() == 1)).over("short"))["full_name"])


def machine_names(identities: pl.DataFrame, naming: Naming) -> pl.DataFrame:
    """`identities`, with the name that was seen as `name`, and that of its machine as `host`."""
    return identities.with_columns(
        name="host",
        host=each_name(identities["full_name"], naming.machine),
        parent=each_name(identities["parent"], naming.machine),
        is_namesake=pl.col("full_name").is_in(list(naming.namesakes)),
    )


def machines(names: pl.DataFrame, start: datetime, inventory: Inventory) -> pl.DataFrame:
    """A row for each machine and day from `start`. `names` begins `EVIDENCE_LASTS` before that."""
    ranks = {each.words: position for position, each in enumerate(EVIDENCE)}
    days = (
        names.sort(pl.col("vm_id").is_not_null(), "name_source", "name", "vm_id")
        .group_by(_DAY)
        .agg(
            pl.col("first_seen").min(),
            pl.col("name_source").first(),
            pl.col(_PLACES).drop_nulls().first(),
            pl.col("has_sessions", "has_own_users").any(),
            pl.col("machines_with_name").max(),
            rank=pl.col("evidence").replace_strict(ranks, default=None, return_dtype=pl.Int32).min(),
        )
    )
    today, lasting = days.filter(pl.col("time") >= start), ["rank", *_PLACES]
    recent = (
        today.select(_DAY)
        .join(days.select("host", *lasting, then="time"), on="host")
        .filter(pl.col("then").is_between(pl.col("time") - EVIDENCE_LASTS, pl.col("time")))
        .sort("then")
        .group_by(_DAY)
        .agg(pl.col("rank").min(), pl.col(_PLACES).drop_nulls().last())
    )
    rows = _with_inventory(today.drop(lasting).join(recent, on=_DAY), inventory)
    return _with_layer(_with_pool(_with_role(rows)))


def _with_inventory(rows: pl.DataFrame, inventory: Inventory) -> pl.DataFrame:
    # Of spellings that differ only in letter case, the first is the pool's.
    spellings = {row.pool.casefold(): row.pool for row in reversed(inventory.rows) if row.pool}
    listed = pl.DataFrame(
        [
            (host, each.role, each.pool and spellings[each.pool.casefold()], each.users is not None)
            for host in pl.concat([rows["host"], rows["parent"]]).unique().drop_nulls()
            for each in [inventory.machine(host)]
        ],
        schema={
            "host": pl.String,
            "listed_role": pl.String,
            "listed_pool": pl.String,
            "listed_users": pl.Boolean,
        },
        orient="row",
    )
    parents = listed.select(parent="host", parents_pool="listed_pool")
    brokered = each_name(rows["broker_pool"], lambda pool: spellings.get(pool.casefold(), pool))
    return rows.with_columns(brokered).join(listed, on="host").join(parents, on="parent", how="left")


def _first_known(fact: str, options: list[tuple[pl.Expr, pl.Expr]]) -> list[pl.Expr]:
    """A fact from the first option that has it, and where that came from."""
    sources = (pl.when(value.is_not_null()).then(source) for value, source in options)
    return [
        pl.coalesce(value for value, _ in options).alias(fact),
        pl.coalesce(sources).alias(f"{fact}_source"),
    ]


def _with_role(rows: pl.DataFrame) -> pl.DataFrame:
    role, words = (
        pl.lit(pl.Series([getattr(each, field) for each in EVIDENCE]).gather(rows["rank"]))
        for field in ("role", "words")
    )
    return rows.with_columns(
        _first_known("role", [(pl.col("listed_role"), pl.lit("the inventory")), (role, words)])
    )


def _with_pool(rows: pl.DataFrame) -> pl.DataFrame:
    options = [
        (pl.col("listed_pool"), pl.lit("the inventory")),
        (pl.col("parents_pool"), pl.lit("its hypervisor in the inventory")),
        (pl.col("broker_pool"), pl.lit("its broker")),
        (pl.col("cluster"), pl.lit("its vSphere cluster")),
        (NAME_STEM, pl.lit("its name")),
    ]
    return rows.with_columns(_first_known("pool", options))


def _with_layer(rows: pl.DataFrame) -> pl.DataFrame:
    """Users count on the machine that they log on to, or on a hypervisor that has a figure for VMs that lack one."""
    is_hypervisor = pl.col("role").is_in(HYPERVISORS).fill_null(False)
    counted = rows.group_by("time", host="parent").agg(vms_counted=pl.col("has_sessions").mean())
    stated = pl.col("has_own_users") | pl.col("listed_users")
    rows = rows.join(counted, on=_DAY, how="left").with_columns(
        stands_in=is_hypervisor & stated & (pl.col("vms_counted").fill_null(0) <= 0.5)
    )
    parents = rows.select("time", parent="host", parent_counts="stands_in")
    return rows.join(parents, on=["time", "parent"], how="left").with_columns(
        counts_users=pl.when(is_hypervisor)
        .then("stands_in")
        .otherwise(~pl.col("parent_counts").fill_null(False))
    )
