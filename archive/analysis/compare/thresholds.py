"""What a change must exceed to count. 50_thresholds.sql has the defaults."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

from archive.errors import UsageError

_DIRECTIONS = ("lower_is_better", "higher_is_better")


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    """The thresholds of a verdict. Changes and shares are fractions, and None is the default.

    `lower_is_better` and `higher_is_better` have names of metrics, with `*` for any text.
    """

    min_change: float | None = None
    min_step_change: float | None = None
    min_memory_change: float | None = None
    min_share: float | None = None
    min_samples: int | None = None
    min_score: float | None = None
    run_noise: float | None = None
    min_metric_change: float | None = None
    lower_is_better: Sequence[str] | None = None
    higher_is_better: Sequence[str] | None = None

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if name not in _DIRECTIONS and value is not None and not 0 <= value < 1e9:
                raise UsageError(f"{name} must be a finite number and not negative, not {value}.")

    def for_metrics(self) -> dict[str, str]:
        """Those that were given for metrics, as the SQL settings that hold them."""
        given = {name: getattr(self, name) for name in (*_DIRECTIONS, "min_metric_change")}
        return {
            f"tfarchive.{name}": str(value) if isinstance(value, str | Real) else ",".join(value)
            for name, value in given.items()
            if value is not None
        }

    def for_check(self) -> dict[str, Any]:
        """The arguments of check_run."""
        return asdict(self) | dict.fromkeys([*_DIRECTIONS, "min_metric_change"])

    def for_whole_step(self) -> dict[str, Any]:
        """The arguments of compare_runs."""
        return self.for_check() | {"min_change": None}

    def for_causes(self) -> dict[str, Any]:
        """The arguments of slowdown_causes."""
        return self.for_whole_step() | {"min_memory_change": None}

    def for_ops(self) -> dict[str, Any]:
        """The arguments of compare_timings."""
        return self.for_check() | {"min_step_change": None, "run_noise": None}


DEFAULTS = Thresholds()
