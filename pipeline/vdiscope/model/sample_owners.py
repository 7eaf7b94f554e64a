"""Which machine raw samples are of, for those who read `samples` itself. The names are the stored ones."""

import polars as pl

from vdiscope.definitions.catalog import Catalog
from vdiscope.definitions.names import short_name
from vdiscope.definitions.site import Site
from vdiscope.model.expressions import each_name, tag, with_domain
from vdiscope.model.machine_jobs import estate_of
from vdiscope.model.machines import Estate
from vdiscope.model.series import NO_ID
from vdiscope.periods import Period
from vdiscope.store.declaration import Job, TablesByName, Work

# All that `senders` reads of `tags`.
NAMING_TAGS = ("dns_domain", "moid", "esxhostname")


def stored_estate(tables: TablesByName, site: Site, period: Period) -> Estate:
    """Where a name stood for several machines in `period`, it stands for the last."""
    reader = Job("looking up", lambda work: None, [], {})
    return estate_of(Work(reader, tables, site, period))


def senders(labels: pl.DataFrame, estate: Estate) -> pl.Series:
    """The machine in `host`, for rows that also have `measurement` and `tags`."""
    measurement = pl.col("measurement")
    named = labels.select(
        name=with_domain(
            pl.col("host"), pl.when(~measurement.str.contains("vsphere_")).then(tag("dns_domain"))
        ),
        moid=pl.when(measurement.str.contains("vsphere_vm_")).then(tag("moid")),
        parent=pl.when(measurement.str.contains("vsphere_vm_")).then(tag("esxhostname")),
    )
    return estate.hosts(named["name"], named["moid"].fill_null(on_hypervisor(named["parent"])))


def listed_vms(labels: pl.DataFrame, estate: Estate, catalog: Catalog) -> pl.Series:
    """The VM that a hypervisor names in `instance`, or NULL."""
    patterns = {
        (spelling, source.instances)
        for metric in catalog.metrics.values()
        for source, _ in metric.sources
        if source.object and source.instances and "<vm>" in source.instances
        for spelling in catalog.spellings(source.object)
    }
    vm = pl.coalesce(
        *(
            pl.when(pl.col("object").str.to_lowercase() == name).then(
                pl.col("instance").str.extract_groups(f"(?i){pattern}").struct.field("vm")
            )
            for name, pattern in sorted(patterns)
        ),
        pl.lit(None, pl.String),
    )
    return estate.hosts(labels.with_columns(vm=vm)["vm"], on_hypervisor(labels["host"]))


def on_hypervisor(hypervisors: pl.Series) -> pl.Series:
    """The `vm_id` of a VM that has no id of its own."""
    return pl.select(NO_ID + pl.lit(each_name(hypervisors, short_name))).to_series()
