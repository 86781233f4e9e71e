"""What a change in time or memory must exceed to count."""

from dataclasses import asdict, dataclass

from archive.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    """Changes and shares are fractions. None leaves the SQL function its own default."""

    min_change: float | None = None
    min_step_change: float | None = None
    min_memory_change: float | None = None
    min_share: float | None = None
    min_samples: int | None = None
    min_score: float | None = None
    run_noise: float | None = None

    def __post_init__(self) -> None:
        for name, value in self.given().items():
            if not 0 <= value < 1e9:
                raise UsageError(f"{name} must be a finite number and not negative, not {value}.")

    def given(self, *, without: tuple[str, ...] = ()) -> dict[str, float]:
        return {k: v for k, v in asdict(self).items() if v is not None and k not in without}


DEFAULTS = Thresholds()
