"""What is to be recorded. A wrong choice is refused here, before the program starts."""

import re
from dataclasses import dataclass

from archive.errors import UsageError
from archive.formats.tensors.dtypes import DTYPES, Kind

PROFILE = "PROFILE"
_HEALTH_MODES = ("FULL_HEALTH", "CONCISE_HEALTH", "CURT_HEALTH", "FULL_TENSOR")
MODES = (*_HEALTH_MODES, "SHAPE", "NO_TENSOR", PROFILE)

_DTYPE_NAMES = [
    dtype.name
    for dtype in DTYPES.values()
    if dtype.kind is not Kind.OPAQUE and not dtype.name.endswith("_ref")
]


@dataclass(frozen=True)
class Settings:
    mode: str = "FULL_HEALTH"
    op_regex: str | None = None
    dtypes: tuple[str, ...] = ()
    stop_on_fault: bool = False
    # A capture stays in the program's memory until it ends, at whichever of these comes first.
    profile_calls: int = 500
    profile_seconds: float = 20

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise UsageError(f"The mode must be one of {', '.join(MODES).lower()}.")
        if self.stop_on_fault and not self.shows_health:
            raise UsageError(f"The mode {self.mode.lower()} cannot show a fault to stop on.")
        if self.mode == PROFILE and (self.op_regex or self.dtypes):
            raise UsageError("The profiler takes no filter by op or dtype.")
        limits = (self.profile_calls, self.profile_seconds)
        if self.mode != PROFILE and limits != (Settings.profile_calls, Settings.profile_seconds):
            raise UsageError("The limits of a profile need --mode profile.")
        if not all(limit > 0 for limit in limits):
            raise UsageError("The limits of a profile must be above 0.")
        if unknown := [name for name in self.dtypes if name not in _DTYPE_NAMES]:
            raise UsageError(f"{unknown[0]!r} is not a dtype such as float32, bfloat16 or int64.")
        try:
            re.compile(self.op_regex or "")
        except re.error as error:
            raise UsageError(f"{self.op_regex!r} is not a regular expression: {error}.") from None

    @property
    def shows_health(self) -> bool:
        return self.mode in _HEALTH_MODES

    @property
    def filter_tags(self) -> dict[str, str]:
        """A dump does not say what was filtered out of it, so the run's tags do."""
        filters = {"op_regex": self.op_regex, "dtypes": ",".join(self.dtypes)}
        return {key: value for key, value in filters.items() if value}
