"""What a change in time or memory must exceed to count. 50_thresholds.sql has the defaults."""

from dataclasses import asdict, dataclass
from typing import Any

from archive.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    """The thresholds of a verdict. Changes and shares are fractions, and None is the default."""

    min_change: float | None = None
    min_step_change: float | None = None
    min_memory_change: float | None = None
    min_share: float | None = None
    min_samples: int | None = None
    min_score: float | None = None
    run_noise: float | None = None

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value is not None and not 0 <= value < 1e9:
                raise UsageError(f"{name} must be a finite number and not negative, not {value}.")

    def for_whole_step(self) -> dict[str, Any]:
        """The arguments of compare_runs."""
        return asdict(self) | {"min_change": None}

    def for_ops(self) -> dict[str, Any]:
        """The arguments of compare_timings."""
        return asdict(self) | {"min_step_change": None, "run_noise": None}


DEFAULTS = Thresholds()
