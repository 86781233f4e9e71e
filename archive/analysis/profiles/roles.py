"""What a profiled step counts as. Reading commands need it, so it imports nothing slow."""

from enum import StrEnum


class Role(StrEnum):
    TYPICAL = "typical"
    WARM_UP = "warm_up"
    OTHER = "other"
