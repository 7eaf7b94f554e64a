"""Reference figures, with the conditions they were measured in."""

from dataclasses import dataclass

from pydantic import ConfigDict, StrictFloat, StrictStr

from vdiscope.config.folder import DataFolder
from vdiscope.config.tomlfile import Model
from vdiscope.definitions.entries import entries

CONDITIONS = (
    "layer",
    "hypervisor",
    "os",
    "cpu_model",
    "cpu_basis",
    "provisioning",
    "write_cache",
    "workload",
    "workload_tool",
    "note",
)


class _Study(Model):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, StrictFloat | StrictStr]

    year: int | None = None
    source: str
    variants: dict[str, dict[str, StrictFloat | StrictStr]] = {}


@dataclass(frozen=True)
class Baseline:
    name: str
    year: int | None
    source: str
    figures: dict[str, float]
    conditions: dict[str, str]


def load_baselines(folder: DataFolder) -> dict[str, Baseline]:
    """One baseline for each variant of a study, named STUDY-VARIANT, or for the study if it has none."""
    baselines = {}
    for name, content, place in entries(folder, "baselines"):
        study = place.check(_Study, content)
        for variant, own in (study.variants or {"": {}}).items():
            values = (study.model_extra or {}) | own
            figures = {key: value for key, value in values.items() if not isinstance(value, str)}
            conditions = {key: value for key, value in values.items() if isinstance(value, str)}
            where = place.at("variants", variant) if variant else place
            for key in sorted(conditions.keys() - CONDITIONS):
                raise (
                    (where if key in own else place)
                    .at(key)
                    .error(
                        f"a figure is a number without quotes, and a condition is one of {', '.join(CONDITIONS)}"
                    )
                )
            if not figures:
                raise where.error("it has no figure, such as iops_per_user = 5")
            full_name = f"{name}-{variant}".rstrip("-").lower()
            baselines[full_name] = Baseline(full_name, study.year, study.source, figures, conditions)
    return baselines
