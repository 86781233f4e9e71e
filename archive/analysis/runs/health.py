"""The states by which runs are listed."""

from enum import StrEnum


class Health(StrEnum):
    """A value of run_summary.health, or one of the verdicts that tell nonfinite runs apart."""

    FINITE = "finite"
    NONFINITE = "nonfinite"
    UNKNOWN = "unknown"
    FAULT = "fault"
    HARMLESS = "harmless"
