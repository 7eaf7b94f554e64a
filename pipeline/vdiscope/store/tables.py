"""The tables of a data folder and their columns. The views in `sql/` say what the columns mean."""

from collections.abc import Iterable

from vdiscope.config.folder import DataFolder
from vdiscope.definitions.catalog import Catalog
from vdiscope.store.samples import Samples
from vdiscope.store.table import ColumnType, Table

SITE_METRICS = ("cpu_pct", "mem_used_gb", "iops", "net_kbps")


def columns(**names_by_type: str | Iterable[str]) -> dict[str, ColumnType]:
    """Columns from their names, grouped as times, texts, numbers, counts and flags."""
    kinds: dict[str, ColumnType] = {
        "times": "timestamp",
        "texts": "string",
        "numbers": "double",
        "counts": "long",
        "flags": "boolean",
    }
    return {
        name: kinds[kind]
        for kind, names in names_by_type.items()
        for name in (names.split() if isinstance(names, str) else names)
    }


class Tables:
    def __init__(self, folder: DataFolder, catalog: Catalog) -> None:
        figures = list(catalog.figures)
        peaks = [f"{metric.name}_peak" for metric in catalog.public if metric.peak]
        labels = "host role pool parent_host baseline cpu_basis"
        subject = "rule kind resource title severity host instance role pool parent_host"

        def table(name: str, **names_by_type: str | Iterable[str]) -> Table:
            return Table(folder, name, columns(**names_by_type))

        self.samples = Samples(folder)
        self.host_minutes = table(
            "host_minutes",
            times="time",
            texts=labels,
            counts="minutes",
            numbers=figures + catalog.remembered,
            flags="live_agent live_vsphere",
        )
        self.host_hours = table(
            "host_hours",
            times="time",
            texts=labels,
            counts="minutes",
            numbers=[*figures, *peaks, "presence", "cost_weight"],
        )
        self.instance_minutes = table(
            "instance_minutes", times="time", texts="host metric instance", numbers="value weight"
        )
        self.user_minutes = table(
            "user_minutes",
            times="time logon_time",
            texts="user_name host state",
            counts="session_id",
            numbers=catalog.session_metrics,
        )
        self.timings = table(
            "timings",
            times="time",
            texts="host kind name user_name method",
            counts="session_id",
            flags="cold ok",
            numbers="ms",
        )
        self.pool_hours = table(
            "pool_hours",
            times="time",
            texts="pool role metric",
            counts="hosts",
            numbers="users users_per_host per_host",
        )
        self.site_baselines = table(
            "site_baselines",
            times="time",
            texts="pool role metric",
            counts="reference_hours",
            numbers="users value expected",
        )
        # Where a live feed from a machine stops or resumes.
        self.contacts = table(
            "contacts",
            times="time",
            texts="host feed role pool parent_host",
            numbers="users threshold",
            flags="stops harmless",
        )
        # A finding's stretch within one hour, so that a window can be recomputed alone.
        self.finding_parts = table(
            "finding_parts",
            times="time last_seen_at found_at critical_since critical_until",
            texts=f"{subject} rule_table",
            numbers="peak threshold expected users_affected",
            counts="sign",
            flags="cleared",
        )
        self.findings = table(
            "findings",
            times="time ended_at last_seen_at incident_until found_at critical_since",
            texts=f"{subject} incident_id",
            numbers="peak threshold users_affected",
        )
        self.incidents = table(
            "incidents",
            times="time ended_at last_seen_at incident_until critical_since critical_until",
            texts="incident_id rule kind resource severity latest_severity host pool summary",
            numbers="users_affected",
            counts="hosts findings",
        )
        self.health = table("health", times="time", texts="metric source", numbers="value")
        self.derived = [each for each in vars(self).values() if each is not self.samples]
