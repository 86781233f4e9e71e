"""The geometry of metrics' curves. parts/metrics.html draws them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import median
from typing import Any

from archive.web.charts import Scale, fitted_axis, round_ticks

_LOOKS = 6
_LEFT, _TOP, _BOTTOM = 70, 14, 190
# A curve that lies this many times above the others would flatten them, even on a log axis.
_OFF_THE_SCALE = 1e4
# Among many curves, one point for every few pixels keeps the page small.
_POINTS_OF_A_CHART = 6000


@dataclass(frozen=True)
class Trace:
    """One curve as an SVG path. `gap` is where it first holds inf or NaN."""

    curve: Mapping[str, Any]
    path: str
    end: tuple[float, float] | None
    gap: float | None
    is_off_the_scale: bool


@dataclass(frozen=True)
class Drawing:
    x: Scale
    y: Scale
    traces: tuple[Trace, ...]


def looks_of(names: Iterable[str | None]) -> dict[str | None, str]:
    """A class of page.css for each of the first few names."""
    return {name: f"look{n}" for n, name in zip(range(_LOOKS), dict.fromkeys(names), strict=False)}


def draw(curves: Sequence[Mapping[str, Any]], width: int) -> Drawing:
    """Lays out rows of `Archive.curves` on shared axes."""
    finite = [[value for value in curve["values"] if math.isfinite(value)] for curve in curves]
    sizes = [median(map(abs, values)) if values else 0 for values in finite]
    usual = sorted(filter(None, sizes))
    limit = _OFF_THE_SCALE * usual[(len(usual) - 1) // 2] if usual else math.inf
    shown = (values for values, size in zip(finite, sizes, strict=True) if size <= limit)
    y = fitted_axis([value for values in shown for value in values], _BOTTOM, _TOP)
    first, last = min(c["steps"][0] for c in curves), max(c["steps"][-1] for c in curves)
    ticks = [t for t in round_ticks(first, last) if first <= t <= last and t == int(t)]
    x = Scale(first, last, _LEFT + 6, width - 24, tuple(ticks))
    most = max(_POINTS_OF_A_CHART // len(curves), 40)
    traces = (_trace(c, x, y, most, size > limit) for c, size in zip(curves, sizes, strict=True))
    return Drawing(x, y, tuple(traces))


def _trace(curve: Mapping[str, Any], x: Scale, y: Scale, most: int, is_off: bool) -> Trace:
    points = list(zip(curve["steps"], curve["values"], strict=True))
    path, end, gap = [], None, None
    for is_finite, group in groupby(points, lambda point: math.isfinite(point[1])):
        stretch = list(group)
        if is_finite:
            places = [(x(step), y(value)) for step, value in _thinned(stretch, len(points) / most)]
            path.append("M" + "L".join(f"{left:g} {top:g}" for left, top in places) + "h0")
            end = places[-1]
        elif gap is None:
            gap = x(stretch[0][0])
    return Trace(curve, "".join(path), end, gap, is_off)


def _thinned(points: list[tuple[int, float]], every: float) -> Iterable[tuple[int, float]]:
    """Keeps both ends, and the lowest and highest of each stretch, so that spikes still show."""
    if every <= 1:
        return points
    size = math.ceil(2 * every)
    kept = {0, len(points) - 1}
    for start in range(0, len(points), size):
        stretch = sorted(range(start, min(start + size, len(points))), key=lambda i: points[i][1])
        kept |= {stretch[0], stretch[-1]}
    return [points[index] for index in sorted(kept)]
