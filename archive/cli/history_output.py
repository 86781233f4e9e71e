"""Lays out each series' trends as sparklines, with its changes of level below."""

import sys
from collections.abc import Sequence
from math import isfinite, nan

from archive import text
from archive.analysis.history.report import Series, segments, values
from archive.analysis.history.trends import HistoryReport
from archive.cli import output
from archive.text.figures import usual_range
from archive.text.lines import Line

_BARS, _PLAIN_BARS = "▁▂▃▄▅▆▇█", "_.-:=+*#"
_SPARKLINE_CELLS = 40
_SERIES_SHOWN = 10


def print_history(report: HistoryReport) -> None:
    every = [Series(report, name) for name in dict.fromkeys(t.series for t in report.trends)]
    # A run that is alone in its series has no history, and is shown only where nothing has.
    shown = ([series for series in every if len(series.runs) > 1] or every)[:_SERIES_SHOWN]
    for index, series in enumerate(shown):
        if index:
            output.say()
        _print_series(series)
    if rest := len(every) - len(shown):
        more = text.plural(rest, "more series", "more series")
        output.notice(f"{more} (older, or of one run) not shown; --run RUN picks one.")
    for notice in report.notices:
        output.notice(notice)


def _print_series(series: Series) -> None:
    output.say(series.heading())
    lines = series.lead() + [
        Line(series.label(trend), [f"{_sparkline(segments(trend))}  {values(trend)}"])
        for trend in series.trends
    ]
    for paragraph in series.paragraphs():
        lines += [Line(""), *paragraph]
    output.print_lines(lines)


def _sparkline(cut: Sequence[Sequence[float]]) -> str:
    """Draws values, with a bar at each step. A cell of several runs shows the highest of them."""
    per_cell = -(-sum(map(len, cut)) // _SPARKLINE_CELLS)
    cells = [[_highest(s[i : i + per_cell]) for i in range(0, len(s), per_cell)] for s in cut]
    low, high = usual_range([value for each in cells for value in each])
    # The scale spans a third of the highest value at least, or noise would look like drama.
    span = max(high - low, abs(high) / 3) or 1
    bars = _BARS if (sys.stdout.encoding or "utf").lower().startswith("utf") else _PLAIN_BARS
    top = len(bars) - 1

    def bar(value: float) -> str:
        return bars[round(min(max((value - low) / span, 0), 1) * top)] if isfinite(value) else "!"

    return "|".join("".join(map(bar, each)) for each in cells)


def _highest(values: Sequence[float]) -> float:
    return max(values) if all(map(isfinite, values)) else nan
