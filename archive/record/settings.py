"""What is to be recorded. A wrong choice is refused here, before the program starts."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from archive.errors import UsageError


class Mode(StrEnum):
    """Replay, one of the debugger's modes by TensorFlow's name for it, or the profiler."""

    REPLAY = "REPLAY"
    FULL_HEALTH = "FULL_HEALTH"
    CONCISE_HEALTH = "CONCISE_HEALTH"
    CURT_HEALTH = "CURT_HEALTH"
    FULL_TENSOR = "FULL_TENSOR"
    SHAPE = "SHAPE"
    NO_TENSOR = "NO_TENSOR"
    PROFILE = "PROFILE"

    @classmethod
    def parse(cls, name: str | None, is_filtered: bool = False) -> Self:
        """Without a name it is replay, unless filters ask for ops to be traced."""
        name = name or (cls.FULL_HEALTH if is_filtered else cls.REPLAY)
        try:
            return cls(name.upper().replace("-", "_"))
        except ValueError:
            raise UsageError(f"The mode must be one of {', '.join(cls).lower()}.") from None


@dataclass(frozen=True)
class Settings:
    """What to record. `Archive.record` and the command take their defaults from here."""

    mode: Mode = Mode.REPLAY
    op_regex: str | None = None
    dtypes: tuple[str, ...] = ()
    stop_on_fault: bool = False
    # A capture stays in the program's memory until it ends, at whichever of these comes first.
    profile_calls: int = 500
    profile_seconds: float = 20
    # The most bytes that replays may hold, in copies of variables and in batches.
    replay_memory: int = 4 << 30

    def __post_init__(self) -> None:
        if self.stop_on_fault and self.mode in (Mode.SHAPE, Mode.NO_TENSOR, Mode.PROFILE):
            raise UsageError(f"The mode {self.mode.lower()} cannot show a fault to stop on.")
        is_profile = self.mode is Mode.PROFILE
        if is_profile and (self.op_regex or self.dtypes):
            raise UsageError("The profiler takes no filter by op or dtype.")
        if self.mode is Mode.REPLAY and (self.op_regex or self.dtypes):
            raise UsageError("Replay takes no filter by op or dtype. Use --mode full_health.")
        if self.mode is not Mode.REPLAY and self.replay_memory != Settings.replay_memory:
            raise UsageError("The limit on the memory of replays needs --mode replay.")
        limits = (self.profile_calls, self.profile_seconds)
        if not is_profile and limits != (Settings.profile_calls, Settings.profile_seconds):
            raise UsageError("The limits of a profile need --mode profile.")
        if not all(limit > 0 for limit in limits):
            raise UsageError("The limits of a profile must be above 0.")
        if unknown := [name for name in self.dtypes if not _is_dtype(name)]:
            raise UsageError(f"{unknown[0]!r} is not a dtype such as float32, bfloat16 or int64.")
        try:
            re.compile(self.op_regex or "")
        except re.error as error:
            raise UsageError(f"{self.op_regex!r} is not a regular expression: {error}.") from None

    @property
    def filter_tags(self) -> dict[str, str]:
        """The filters as tags for the run, since a dump does not say what was left out of it."""
        filters = {"op_regex": self.op_regex, "dtypes": ",".join(self.dtypes)}
        return {key: value for key, value in filters.items() if value}


def _is_dtype(name: str) -> bool:
    from archive.formats.tensors.dtypes import DTYPES, Kind  # Every command imports this module.

    names = {dtype.name for dtype in DTYPES.values() if dtype.kind is not Kind.OPAQUE}
    return name in names and not name.endswith("_ref")
