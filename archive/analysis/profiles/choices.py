"""The ways to group and rank a profile's ops."""

from enum import StrEnum


class Grouping(StrEnum):
    OP = "op"
    TYPE = "type"
    SCOPE = "scope"
    DEVICE = "device"


class Ranking(StrEnum):
    TIME = "time"
    MEMORY = "memory"
