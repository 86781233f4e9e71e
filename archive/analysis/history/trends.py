"""What `Archive.history` gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from archive.analysis.faults.finding import Finding
from archive.db.rows import Rows

_CONFIRMING_RUNS = 3
_COLUMNS = (
    *("series", "run", "started_at", "op_name", "graph", "op_key", "metric", "value", "unit"),
    *("is_change_point", "before", "after", "changed_there", "kind", "previous_run", "cause"),
)


class MetricGroup(StrEnum):
    """The short names by which metrics are asked for."""

    TIME = "time"
    MEMORY = "memory"
    NONFINITE = "nonfinite"
    ZEROS = "zeros"
    METRICS = "metrics"


class ChangeKind(StrEnum):
    STEP = "step"
    DRIFT = "drift"
    ODD = "odd"
    """One run whose logged metric stands out from those around it."""


class DoubtKind(StrEnum):
    SLIGHT = "slight"
    NOT_JUDGED = "not_judged"


@dataclass(frozen=True)
class Point:
    """A run's figure, with the quartiles of its steps where it has them."""

    run: str
    started_at: datetime | None
    value: float
    p25: float | None
    p75: float | None


@dataclass(frozen=True)
class Change:
    """A row of change_points, with what else differs between `previous_run` and `run`."""

    run: str
    previous_run: str
    series: str
    started_at: datetime | None
    op_name: str | None
    graph: str | None
    op_key: str | None
    metric: str
    unit: str | None
    before: float
    after: float
    runs_after: int
    changed_there: tuple[str, ...]
    kind: ChangeKind
    run_id: int
    previous_run_id: int
    has_ended: bool
    """Whether the figure has changed again since."""
    cause: str | None = None
    """For the step's time, the largest of slowdown_causes, with what to try."""

    @property
    def is_confirmed(self) -> bool:
        """Whether enough runs have followed to tell a new level from one odd run."""
        return self.runs_after >= _CONFIRMING_RUNS


@dataclass(frozen=True)
class Doubt:
    """A row of unconfirmed_changes. The levels are None where no move was seen."""

    kind: DoubtKind
    run: str
    previous_run: str
    before: float | None
    after: float | None


@dataclass(frozen=True)
class Trend:
    """One metric of one op, or of the whole step, over a series. The oldest run comes first.

    `basis` says how it was measured. Figures of different bases make separate trends.
    A logged metric, such as validation/epoch_loss, has no `unit`, and its points are last values.
    Only a trend with neither `changes` nor `doubts` is known to have kept its level.
    """

    series: str
    metric: str
    unit: str | None
    op_name: str | None
    graph: str | None
    op_key: str | None
    points: tuple[Point, ...]
    changes: tuple[Change, ...]
    basis: str
    doubts: tuple[Doubt, ...] = ()


@dataclass(frozen=True)
class Trouble:
    """The first finding of the latest run in a series that has one, and since which run it held."""

    finding: Finding
    run: str
    since: str
    is_latest: bool


@dataclass(frozen=True)
class HistoryReport:
    """The trends of each series, starting with the series of the latest run.

    Where no op was asked for, `op_changes` has the changes of single ops, the latest first. For
    each series that `last` cut short, `earlier` names the latest run that was left out: give it as
    `until` to page back.
    """

    trends: tuple[Trend, ...]
    op_changes: tuple[Change, ...] = ()
    notices: tuple[str, ...] = ()
    earlier: Mapping[str, str] = field(default_factory=dict)
    # By series.
    troubles: Mapping[str, Trouble] = field(default_factory=dict)

    def to_rows(self) -> Rows:
        """A row for each point of each trend, then one, without a value, for each op's change."""
        rows = []
        for trend in self.trends:
            changes: dict[str, Change | Doubt] = {doubt.run: doubt for doubt in trend.doubts}
            changes |= {change.run: change for change in trend.changes}
            rows += [_row(trend, p, p.value, changes.get(p.run)) for p in trend.points]
        rows += [_row(change, change, None, change) for change in self.op_changes]
        return Rows(_COLUMNS, rows, notices=self.notices)


def _row(
    of: Trend | Change, at: Point | Change, value: float | None, found: Change | Doubt | None
) -> tuple[object, ...]:
    place = (of.series, at.run, at.started_at, of.op_name, of.graph, of.op_key)
    figure = (*place, of.metric, value, of.unit, isinstance(found, Change))
    if found is None:
        return *figure, None, None, None, None, None, None
    context = list(found.changed_there) if isinstance(found, Change) else None
    cause = found.cause if isinstance(found, Change) else None
    return *figure, found.before, found.after, context, found.kind.value, found.previous_run, cause
