"""Trends as sparklines, each series with its changes of level first."""

import sys
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from statistics import median

from archive import text
from archive.analysis.history import report as trend_wording
from archive.analysis.history.trends import Change, ChangeKind, HistoryReport, Trend
from archive.cli import output
from archive.text.figures import METRIC_LABELS, quantity

_BARS, _PLAIN_BARS = "▁▂▃▄▅▆▇█", "_.-:=+*#"
_SPARKLINE_CELLS = 40
_VALUES_SHOWN = 6
_SERIES_SHOWN = 10
_CHANGES_SHOWN = 8
_RUNS_SHOWN = 5


def print_history(report: HistoryReport) -> None:
    series = [list(trends) for _, trends in groupby(report.trends, lambda trend: trend.series)]
    # A run that is alone in its series has no history, and is shown only where nothing has.
    shown = [trends for trends in series if len(_runs(trends)) > 1] or series
    for index, trends in enumerate(shown[:_SERIES_SHOWN]):
        if index:
            output.say()
        _print_series(trends, [c for c in report.op_changes if c.series == trends[0].series])
    if rest := len(series) - len(shown[:_SERIES_SHOWN]):
        more = text.plural(rest, "more series", "more series")
        output.notice(f"{more} (older, or of one run) not shown; --run RUN picks one.")
    for notice in report.notices:
        output.notice(notice)


def _runs(trends: Sequence[Trend]) -> list[str]:
    longest_first = sorted(trends, key=lambda trend: -len(trend.points))
    return list(dict.fromkeys(point.run for trend in longest_first for point in trend.points))


def _print_series(trends: Sequence[Trend], op_changes: Sequence[Change]) -> None:
    longest = max(trends, key=lambda trend: len(trend.points)).points
    span = longest[0].run + (f" to {longest[-1].run}" if len(longest) > 1 else "")
    changes = [*(c for trend in trends for c in trend.changes), *op_changes]
    places = {run: place for place, run in enumerate(_runs(trends))}
    found = trend_wording.conclusion(trends, op_changes)
    summary = f"{text.plural(len(places), 'run')}, {span}"
    output.say(f"{trends[0].series} ({summary}){f': {found}' if len(places) > 1 else ''}")

    lines: list[tuple[str, object]] = [(_trend_label(t, trends), _line(t)) for t in trends]
    events: dict[tuple[ChangeKind, str], list[Change]] = {}
    for c in sorted(changes, key=lambda c: -places.get(c.run, -1)):
        where = f"{c.previous_run} to {c.run}" if c.kind is ChangeKind.DRIFT else c.run
        events.setdefault((c.kind, where), []).append(c)
    for (kind, where), here in list(events.items())[:_RUNS_SHOWN]:
        described = [
            f"{_label(c, trends)} {trend_wording.levels(c.before, c.after, c.unit)}"
            for c in here[:_CHANGES_SHOWN]
        ]
        if len(here) > _CHANGES_SHOWN:
            described.append(f"and {len(here) - _CHANGES_SHOWN:,} more")
        if duration := trend_wording.duration(here[0]):
            where += f" ({duration})"
        context = ", ".join(here[0].changed_there) or "nothing that was recorded"
        label = "drifted" if kind is ChangeKind.DRIFT else "since"
        lines += [("", ""), (label, [where, *described]), ("changed there", context)]
    if earlier := [where for _, where in events][_RUNS_SHOWN:]:
        lines += [("", ""), ("earlier changes", ", ".join(earlier))]
    if doubts := [
        f"{_trend_label(trend, trends)} {trend_wording.reason(doubt, trend.unit)}"
        for trend in trends
        for doubt in trend.doubts
    ]:
        lines += [("", ""), ("in doubt", doubts)]
    output.print_report(lines)


def _trend_label(trend: Trend, trends: Sequence[Trend]) -> str:
    bases = {t.basis for t in trends if (t.metric, t.op_key) == (trend.metric, trend.op_key)}
    return _label(trend, trends) + (f" ({trend.basis})" if len(bases) > 1 else "")


def _label(of: Trend | Change, trends: Sequence[Trend]) -> str:
    if of.op_name is None:
        return METRIC_LABELS[of.metric]
    namesakes = {t.op_key: t.graph for t in trends if t.op_name == of.op_name}
    name = of.op_name
    if len(namesakes) > 1:
        name += f" ({of.graph if len(set(namesakes.values())) == len(namesakes) else of.op_key})"
    return f"{name} {METRIC_LABELS[of.metric]}"


def _segments(trend: Trend) -> Iterator[list[float]]:
    changed = {found.run for found in trend.changes if found.kind is ChangeKind.STEP}
    starts = [index for index, point in enumerate(trend.points) if index and point.run in changed]
    for start, end in pairwise([0, *starts, len(trend.points)]):
        yield [point.value for point in trend.points[start:end]]


def _line(trend: Trend) -> str:
    segments = list(_segments(trend))
    if len(trend.points) <= _VALUES_SHOWN:
        values = " | ".join(", ".join(quantity(v, trend.unit) for v in s) for s in segments)
    else:
        values = f"latest {quantity(trend.points[-1].value, trend.unit)}"
        # A figure that drifted or is in doubt has no one level since its last step.
        if not trend.doubts and all(c.kind is ChangeKind.STEP for c in trend.changes[-1:]):
            values += f", level {quantity(median(segments[-1]), trend.unit)}"
    return f"{_sparkline(segments)}  {values}"


def _sparkline(segments: Sequence[Sequence[float]]) -> str:
    """A bar marks each step. A cell of several runs shows the highest, so no spike is lost."""
    per_cell = -(-sum(map(len, segments)) // _SPARKLINE_CELLS)
    cells = [[max(s[i : i + per_cell]) for i in range(0, len(s), per_cell)] for s in segments]
    low, high = min(map(min, cells)), max(map(max, cells))
    # The scale spans a third of the highest value at least, or noise would look like drama.
    span = max(high - low, high / 3) or 1
    bars = _BARS if (sys.stdout.encoding or "utf").lower().startswith("utf") else _PLAIN_BARS
    top = len(bars) - 1
    return "|".join("".join(bars[round((v - low) / span * top)] for v in s) for s in cells)
