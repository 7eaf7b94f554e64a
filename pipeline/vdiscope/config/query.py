"""The `[query]` table of `vdiscope.toml`."""

from pydantic import Field

from vdiscope.config.tomlfile import Model

DATABASE = "vdiscope"


class Query(Model):
    """Each limit applies to one query."""

    listen: str = "127.0.0.1:8181"
    concurrent_queries: int = Field(default=4, ge=1, le=256)
    max_seconds: float = Field(default=30, gt=0, le=86400)
    max_memory_mb: int = Field(default=1024, ge=64)
    # Grafana drops the rows after its first million.
    max_rows: int = Field(default=1_000_000, ge=1)
    max_result_mb: int = Field(default=128, ge=1)
