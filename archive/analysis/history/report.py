"""Puts a series' changes and doubts into words, for the command and the page alike."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import isfinite
from statistics import median

from archive import text
from archive.analysis.faults.wording import sentence
from archive.analysis.history.trends import (
    Change,
    ChangeKind,
    Doubt,
    DoubtKind,
    HistoryReport,
    Trend,
)
from archive.text.figures import METRIC_LABELS, before_and_after, quantity
from archive.text.lines import Line, and_more, labelled

_VALUES_SHOWN = 6
_CHANGES_SHOWN = 8
_RUNS_SHOWN = 5


class Series:
    """One series' part of a HistoryReport. `changes` are those of its trends, then of its ops."""

    def __init__(self, report: HistoryReport, name: str) -> None:
        self.name = name
        self._trouble = report.troubles.get(name)
        self.trends = [trend for trend in report.trends if trend.series == name]
        self.changes = [change for trend in self.trends for change in trend.changes]
        self.changes += [change for change in report.op_changes if change.series == name]
        # The runs of the longest trend, oldest first, and then any others.
        by_length = sorted((trend.points for trend in self.trends), key=len, reverse=True)
        self.runs = list(dict.fromkeys(point.run for points in by_length for point in points))

    @property
    def is_level(self) -> bool:
        """Whether every figure was judged, and none changed."""
        return not self.changes and not any(trend.doubts for trend in self.trends)

    def heading(self) -> str:
        longest = max(self.trends, key=lambda trend: len(trend.points)).points
        span = longest[0].run + (f" to {longest[-1].run}" if len(longest) > 1 else "")
        heading = f"{self.name} ({text.plural(len(self.runs), 'run')}, {span})"
        return f"{heading}: {self._conclusion()}" if len(self.runs) > 1 else heading

    def lead(self) -> list[Line]:
        """What last went wrong, and in which runs."""
        if (trouble := self._trouble) is None:
            return []
        runs = f"In {trouble.run}"
        if trouble.since != trouble.run:
            runs = (
                f"Since {trouble.since}"
                if trouble.is_latest
                else f"From {trouble.since} to {trouble.run}"
            )
        runs += "" if trouble.is_latest else ", but not since"
        return [Line(trouble.finding.severity, [f"{runs}: {sentence(trouble.finding)}"])]

    def paragraphs(self) -> Iterator[list[Line]]:
        """A paragraph for each of the latest places where figures changed, then the doubts."""
        order = {run: index for index, run in enumerate(self.runs)}
        by_place: dict[tuple[str, bool], list[Change]] = {}
        for change in sorted(self.changes, key=lambda change: -order.get(change.run, -1)):
            start = f"{change.previous_run} to " if change.kind is ChangeKind.DRIFT else ""
            place = (start + change.run, change.kind is ChangeKind.ODD)
            by_place.setdefault(place, []).append(change)
        places = list(by_place)
        for place in places[:_RUNS_SHOWN]:
            yield self._changes_at(place[0], by_place[place])
        if earlier := places[_RUNS_SHOWN:]:
            yield [Line("earlier changes", [", ".join(dict.fromkeys(name for name, _ in earlier))])]
        if doubts := [
            f"{self.label(trend)} {reason(doubt, trend.unit)}"
            for trend in self.trends
            for doubt in trend.doubts
        ]:
            yield labelled("in doubt", doubts)

    def label(self, trend: Trend) -> str:
        """The figure's name, with how it was measured if that varies."""
        bases = {
            t.basis for t in self.trends if (t.metric, t.op_key) == (trend.metric, trend.op_key)
        }
        return self._name(trend) + (f" ({trend.basis})" if len(bases) > 1 else "")

    def _name(self, of: Trend | Change) -> str:
        if of.op_name is None:
            return figure_name(of)
        graphs = {t.op_key: t.graph for t in self.trends if t.op_name == of.op_name}
        name = of.op_name
        if len(graphs) > 1:
            name += f" ({of.graph if len(set(graphs.values())) == len(graphs) else of.op_key})"
        return f"{name} {METRIC_LABELS[of.metric]}"

    def _changes_at(self, place: str, changes: Sequence[Change]) -> list[Line]:
        first = changes[0]
        if lasted := duration(first):
            place += f" ({lasted})"
        described = [
            f"{self._name(change)} {before_and_after(change.before, change.after, change.unit)}"
            for change in changes[:_CHANGES_SHOWN]
        ]
        label = {ChangeKind.DRIFT: "drifted", ChangeKind.ODD: "only in"}.get(first.kind, "since")
        figures = [*described, and_more(len(changes) - _CHANGES_SHOWN)]
        if causes := labelled("cause", [change.cause for change in changes]):
            lines = [Line(label, [place]), *causes, *labelled("figures", figures)]
        else:
            lines = labelled(label, [place, *figures])
        return [*lines, Line("changed there", [context(first)])]

    def _conclusion(self) -> str:
        if self.is_level:
            return "no change of level"
        steps = {change.run for change in self.changes if change.kind is ChangeKind.STEP}
        odd = {change.run for change in self.changes if change.kind is ChangeKind.ODD}
        doubts = {doubt.kind for trend in self.trends for doubt in trend.doubts}
        said = {
            f"changed level at {text.plural(len(steps), 'run')}": bool(steps),
            "drifted": any(change.kind is ChangeKind.DRIFT for change in self.changes),
            f"had {text.plural(len(odd), 'odd run')}": bool(odd),
            "may have changed level slightly": DoubtKind.SLIGHT in doubts and not self.changes,
        }
        parts = [phrase for phrase, applies in said.items() if applies]
        if DoubtKind.NOT_JUDGED in doubts:
            is_all = not parts and all(t.doubts for t in self.trends if len(t.points) > 1)
            parts.append("could not be judged" if is_all else "left some figures in doubt")
        return ", and ".join(parts)


def figure_name(of: Trend | Change) -> str:
    """The name of a figure in words, or that of a logged metric as it is."""
    return of.metric if of.unit is None else METRIC_LABELS[of.metric]


def segments(trend: Trend) -> list[list[float]]:
    """The trend's values, cut at each step."""
    changed = {change.run for change in trend.changes if change.kind is ChangeKind.STEP}
    starts = [index for index, point in enumerate(trend.points) if index and point.run in changed]
    bounds = pairwise([0, *starts, len(trend.points)])
    return [[point.value for point in trend.points[start:end]] for start, end in bounds]


def values(trend: Trend) -> str:
    """Each value of a short trend; of a long one, the latest and the present level."""
    cut = segments(trend)
    if len(trend.points) <= _VALUES_SHOWN:
        return " | ".join(", ".join(quantity(v, trend.unit) for v in each) for each in cut)
    latest = f"latest {quantity(trend.points[-1].value, trend.unit)}"
    # A figure that drifted or is in doubt has no one level since its last step.
    if trend.doubts or any(change.kind is ChangeKind.DRIFT for change in trend.changes[-1:]):
        return latest
    level = [value for value in cut[-1] if isfinite(value)]
    return f"{latest}, level {quantity(median(level), trend.unit)}" if level else latest


def context(change: Change) -> str:
    """What else differs between the runs on either side of a change."""
    named = change.changed_there[:_CHANGES_SHOWN]
    more = and_more(len(change.changed_there) - len(named))
    return ", ".join(filter(None, [*named, more])) or "nothing that was recorded"


def duration(found: Change) -> str | None:
    """Says how long a new level held, if that is only a run or two."""
    if found.is_confirmed or found.kind is not ChangeKind.STEP:
        return None
    if found.has_ended:
        return f"for {text.plural(found.runs_after, 'run')}"
    return "too few runs to be sure it lasts"


def reason(doubt: Doubt, unit: str | None) -> str:
    """Says why a figure is in doubt, in words that follow its name."""
    if doubt.before is None or doubt.after is None:
        return (
            f"could not be judged from {doubt.previous_run} to {doubt.run}:"
            " the runs have too few steps, or too much noise."
        )
    moved = f"moved between levels at {doubt.run}"
    moved += f", {before_and_after(doubt.before, doubt.after, unit)}"
    if doubt.kind is DoubtKind.SLIGHT:
        return f"{moved}, which is too little for a comparison of two runs to confirm."
    return f"{moved}, but could not be judged: the runs have too few steps, or too much noise."
