"""What `doctor` reports."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal


@dataclass(frozen=True)
class Check:
    """One row. Only the row of check `host` fills the columns from `role` on, and there None is "not known"."""

    check: str
    status: Literal["ok", "warning", "error"]
    finding: str
    fix: str | None = None
    host: str | None = None
    role: str | None = None
    last_reported: datetime | None = None
    clock_skew_seconds: float | None = None
    missing_counters: list[str] | None = None
    missing_optional_counters: list[str] | None = None
    disabled_rules: list[str] | None = None
