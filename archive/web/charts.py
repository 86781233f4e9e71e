"""The arithmetic of charts. The templates draw them, as plain SVG."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

_TICKS = 4
_OUTLIER_FACTOR = 3


@dataclass(frozen=True)
class Scale:
    """Maps values from `low` to `high` onto positions from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float
    ticks: tuple[float, ...] = ()

    def __call__(self, value: float) -> float:
        if self.high == self.low:
            return (self.start + self.end) / 2
        share = (float(value) - self.low) / (self.high - self.low)
        return round(self.start + min(max(share, 0), 1) * (self.end - self.start), 1)


def is_plottable(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def axis(values: Iterable[float | None], start: float, end: float, outliers: int = 0) -> Scale:
    """Makes an axis from zero, so that a change looks as large as it is, up to a round number.

    Up to `outliers` values stay above the axis if they would flatten the rest, as warm-up does.
    """
    ordered = sorted((float(v) for v in values if v is not None and is_plottable(v)), reverse=True)
    usual = ordered[min(outliers, len(ordered) - 1)] if ordered else 0
    highest = next((value for value in ordered if value <= _OUTLIER_FACTOR * usual), 0)
    if highest <= 0:
        return Scale(0, 1, start, end, (0,))
    power = 10.0 ** math.floor(math.log10(highest / _TICKS))
    gap = next(power * n for n in (1, 2, 2.5, 5, 10, 20) if power * n * _TICKS >= highest)
    count = math.ceil(highest / gap)
    return Scale(0, gap * count, start, end, tuple(gap * n for n in range(count + 1)))


def spaced(count: int, most: int) -> list[int]:
    """Picks up to `most` evenly spread positions among `count`, to label."""
    return list(range(0, count, max(1, math.ceil(count / most))))
