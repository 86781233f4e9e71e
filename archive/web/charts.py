"""The arithmetic of charts. The templates draw them, as plain SVG."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

_TICKS = 4
_OUTLIER_FACTOR = 3
_LOG_SPAN = 50
_LARGEST = 1e100


@dataclass(frozen=True)
class Scale:
    """Maps values from `low` to `high` onto positions from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float
    ticks: tuple[float, ...] = ()
    is_log: bool = False

    def __call__(self, value: float) -> float:
        if self.high == self.low:
            return (self.start + self.end) / 2
        if self.is_log:
            share = math.log(max(value / self.low, 1)) / math.log(self.high / self.low)
        else:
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
    ticks = round_ticks(0, highest)
    return Scale(0, ticks[-1], start, end, ticks)


def fitted_axis(values: Iterable[float], start: float, end: float) -> Scale:
    """Makes an axis around finite values: a logarithmic one, if they span powers of ten."""
    kept = [value for value in values if abs(value) < _LARGEST] or [0]
    low, high = min(kept), max(kept)
    if low > 1 / _LARGEST and high > _LOG_SPAN * low:
        first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
        every = math.ceil((last - first) / _TICKS)
        ticks = tuple(10.0**power for power in range(first, last + every, every))
        return Scale(ticks[0], ticks[-1], start, end, ticks, is_log=True)
    ticks = round_ticks(low, high)
    return Scale(ticks[0], ticks[-1], start, end, ticks)


def round_ticks(low: float, high: float) -> tuple[float, ...]:
    """A few round numbers, from at most `low` to at least `high`."""
    span = high - low
    if span <= max(abs(high) * 1e-9, 1 / _LARGEST):
        return (low,)
    power = 10.0 ** math.floor(math.log10(span / _TICKS))
    gap = next(power * n for n in (1, 2, 2.5, 5, 10, 20) if power * n * _TICKS >= span)
    return tuple(gap * n for n in range(math.floor(low / gap), math.ceil(high / gap) + 1))


def spaced(count: int, most: int) -> list[int]:
    """Picks up to `most` evenly spread positions among `count`, to label."""
    return list(range(0, count, max(1, math.ceil(count / most))))
