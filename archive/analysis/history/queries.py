"""Figures over the runs of a series, and the runs at which they changed level."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from difflib import get_close_matches
from functools import cache, partial
from itertools import groupby
from typing import Any, TypeVar

from psycopg.types.json import Jsonb

from archive.analysis.filters import without_slot
from archive.analysis.history.metrics import metric_trends
from archive.analysis.history.trends import (
    Change,
    ChangeKind,
    Doubt,
    DoubtKind,
    HistoryReport,
    MetricGroup,
    Point,
    Trend,
)
from archive.analysis.history.troubles import troubles
from archive.analysis.metrics.overlays import EVERY_METRIC
from archive.analysis.runs.queries import timing_notices
from archive.analysis.runs.references import RunRef, resolve
from archive.db.client import Client
from archive.db.rows import Row, Rows
from archive.errors import UsageError

_T = TypeVar("_T", Point, Change, Doubt, Trend)

_METRICS = (
    *("op_time", "step_time", "dump_step_time", "peak_memory", "allocated_memory"),
    *("nonfinite_share", "zero_share"),
)
# An op's metric is judged among the runs that have this figure for the whole step.
_OP_METRICS = {"op_time": "step_time", **{metric: metric for metric in _METRICS[4:]}}
_GROUPS: dict[str, tuple[str, ...]] = {
    MetricGroup.TIME: ("step_time", "dump_step_time", "op_time"),
    MetricGroup.MEMORY: ("peak_memory", "allocated_memory"),
    MetricGroup.NONFINITE: ("nonfinite_share",),
    MetricGroup.ZEROS: ("zero_share",),
    MetricGroup.METRICS: (EVERY_METRIC,),
}
# Searching every op for changes takes about 4 microseconds for each op, run and metric.
_OPS_SEARCHED = 40_000
_FEWEST_RUNS_SEARCHED = 5
_CAVEATS_SHOWN = 5
# The runs on either side that give the levels around those that are searched.
_RUNS_AROUND = 8
# As the keys of the ops to search.
_EVERY_OP = None
_WHOLE_STEP: list[str] = []

_RUNS = """
    SELECT run_id, run, started_at, series, age
    FROM (
        SELECT *,
            row_number() OVER (PARTITION BY series ORDER BY ordered_at DESC, run_id DESC) AS age
        FROM _tagged_members(%(tags)s)
        WHERE (%(series)s::text IS NULL OR series = %(series)s) AND (ordered_at, run_id) <= ALL (
            SELECT ordered_at, run_id FROM _series_members WHERE run_id = %(until)s
        )
    ) AS members
    WHERE age <= coalesce(%(last)s + 1, age)
    ORDER BY ordered_at DESC, run_id DESC
"""
_RUN_POINTS = """
    SELECT run_id, metric, _metric_unit(metric) AS unit, basis, value, p25, p75,
        NULL AS op_key, NULL AS op_name, NULL AS graph
    FROM run_figures WHERE run_id = ANY(%(runs)s) AND metric = ANY(%(metrics)s)
"""
_OP_POINTS = """
    SELECT run_id, replace(metric, 'step_time', 'op_time') AS metric, _metric_unit(metric) AS unit,
        basis, figure AS value, CASE metric WHEN 'step_time' THEN o.p25 END AS p25,
        CASE metric WHEN 'step_time' THEN o.p75 END AS p75, op_key, op_name, graph
    FROM op_figures AS o
    JOIN run_figures USING (run_id),
        _op_figure(metric, time_us, allocated_bytes, nonfinite_share, zero_share) AS figure
    WHERE run_id = ANY(%(runs)s) AND op_key = ANY(%(keys)s) AND figure IS NOT NULL
        AND replace(metric, 'step_time', 'op_time') = ANY(%(metrics)s)
"""
_CHANGES = """
    SELECT c.*, kind IN ('step', 'drift') AS is_change, count(*) OVER later > 1 AS has_ended
    FROM _level_changes(%(tags)s, among => %(among)s::integer[], keys => %(keys)s::text[]) AS c
    WHERE series = ANY(%(series)s) AND metric = ANY(%(metrics)s)
        AND (op_key IS NOT NULL) = %(of_ops)s
    WINDOW later AS (
        PARTITION BY series, metric, op_key, kind IN ('step', 'drift')
        ORDER BY (SELECT ordered_at FROM _series_members WHERE run_id = c.run_id) DESC, run_id DESC
    )
"""
_NEIGHBOURS = """
    SELECT run_id
    FROM (
        SELECT run_id, bool_or(run_id = ANY(%(runs)s)) OVER (
            PARTITION BY series ORDER BY ordered_at, run_id
            ROWS BETWEEN %(margin)s PRECEDING AND %(margin)s FOLLOWING
        ) AS is_near
        FROM _tagged_members(%(tags)s)
    ) AS members
    WHERE is_near
"""
_OPS_OF_RUNS = """
    SELECT run_id, CASE WHEN bool_or(metric LIKE '%%share') THEN max(graph_ops) ELSE 0 END
        + max(node_stats / greatest(profiles, 1))
    FROM run_figures JOIN run_totals USING (run_id)
    WHERE run_id = ANY(%s) AND metric = ANY(%s) GROUP BY run_id
"""
_BOTH_HAVE_OPS = """
    SELECT bool_and(EXISTS (SELECT FROM ops WHERE ops.run_id = runs.run_id))
    FROM runs WHERE name IN (%s, %s)
"""
_MAIN_CAUSES = """
    SELECT _main_causes(%(previous_run_id)s, %(run_id)s, _default('min_samples')::integer)
"""
_OP_CHANGES = """
    SELECT concat(ops, CASE ops WHEN 1 THEN ' op ' ELSE ' ops ' END,
        CASE WHEN change NOT IN ('added', 'removed') THEN 'changed in ' END, change) AS summary
    FROM (
        SELECT change, count(DISTINCT coalesce(op_id, baseline_op_id)) AS ops
        FROM compare_ops(%s, %s) GROUP BY change
    ) AS counted
    ORDER BY change
"""


def series_history(
    db: Client,
    op: str | None,
    tags: Mapping[str, str],
    series: str | None,
    run: RunRef | None,
    metrics: Iterable[str] | None,
    last: int | None,
    until: RunRef | None,
) -> HistoryReport:
    """Gathers the trends and changes of the whole step, or of one op."""
    asked = [metrics] if isinstance(metrics, str) else list(metrics or ())
    names = [each for name in asked or _METRICS for each in _GROUPS.get(name, [name])]
    wanted = [name for name in names if name in _METRICS]
    logged = [name for name in names if name not in _METRICS]
    if last is not None and last < 1:
        raise UsageError("A history needs at least one run.")
    if run is not None and series is not None:
        raise UsageError("Give a series or a run, not both.")
    tagged = Jsonb({key: str(value) for key, value in tags.items()})
    with db.snapshot():
        if run is not None:
            of_run = "SELECT series FROM _series_members WHERE run_id = %s"
            series = db.value(of_run, [resolve(db, run).run_id])
        until_id = None if until is None else resolve(db, until).run_id
        runs = db.query(_RUNS, {"tags": tagged, "series": series, "last": last, "until": until_id})
        if not runs:
            return HistoryReport((), notices=("No run matches.",))
        earlier = {row["series"]: row["run"] for row in runs if last and row["age"] > last}
        notices = [f"Only the last {last:,} runs of a series; --last 0 has all."] if earlier else []
        scope = _Scope(db, tagged, runs.where(lambda row: not last or row["age"] <= last))
        trends = list(scope.trends(wanted, _WHOLE_STEP if op is None else scope.keys_named(op)))
        if logged or not (asked or op):
            trends += metric_trends(db, scope.runs, logged, scope.changed_between, notices)
            trends.sort(key=lambda trend: scope.series.index(trend.series))
        # Inf and NaN spread to hundreds of ops, so their shares are searched on request.
        searched = wanted if asked else ["op_time", "allocated_memory"]
        op_changes = scope.op_changes(searched, notices) if op is None and searched else []
        if set(wanted) & set(_GROUPS[MetricGroup.TIME]):
            notices += timing_notices(db, scope.runs)[-_CAVEATS_SHOWN:]
        wrong = {} if asked or op else dict(troubles(db, scope.runs))
    if not trends:
        notices.append("None of these runs measured that.")
    return HistoryReport(tuple(trends), tuple(op_changes), tuple(notices), earlier, wrong)


class _Scope:
    """The runs that are looked at, the latest first, and the questions about them."""

    def __init__(self, db: Client, tags: Jsonb, runs: Rows) -> None:
        self.db, self.tags = db, tags
        self.runs = {run["run_id"]: run for run in runs}
        self.series = list(dict.fromkeys(runs.column("series")))
        self.changed_between = cache(partial(_changed_between, db))

    def trends(self, metrics: list[str], keys: list[str]) -> Iterator[Trend]:
        """Groups figures into trends. Those measured in different ways go into different ones."""
        params = {"runs": list(self.runs), "keys": keys, "metrics": metrics}
        figures = self.db.query(_OP_POINTS if keys else _RUN_POINTS, params)
        moves = {
            (row["run_id"], row["op_key"], row["metric"], row["is_change"]): row
            for row in self._level_changes(metrics, keys)
        }
        recency = {name: place for place, name in enumerate(self.series)}

        def trend_of(row: Mapping[str, Any]) -> tuple[int, str, int, str]:
            return (
                recency[row["series"]],
                row["op_key"],
                _METRICS.index(row["metric"]),
                row["basis"],
            )

        rows = [{**row, **self.runs[row["run_id"]]} for row in figures]
        rows.sort(key=lambda row: (trend_of(row), -row["age"]))
        for _, group in groupby(rows, trend_of):
            points, changes, doubts = [], [], []
            for row in group:
                points.append(_record(Point, row))
                place = (row["run_id"], row["op_key"], row["metric"])
                if change := moves.get((*place, True)):
                    changes.append(self._change(change))
                if doubt := moves.get((*place, False)):
                    doubts.append(_record(Doubt, doubt, kind=DoubtKind(doubt["kind"])))
            yield _record(Trend, row, points=(*points,), changes=(*changes,), doubts=(*doubts,))

    def op_changes(self, metrics: list[str], notices: list[str]) -> list[Change]:
        """The changes of single ops, in as many of the latest runs as can be searched at once."""
        figures = [figure for metric, figure in _OP_METRICS.items() if metric in metrics]
        ops_of = dict(self.db.query(_OPS_OF_RUNS, [list(self.runs), figures]).tuples)
        ages: dict[int, int] = {}
        total = 0
        for run_id in filter(ops_of.__contains__, self.runs):
            total += ops_of[run_id]
            if total > _OPS_SEARCHED and len(ages) >= _FEWEST_RUNS_SEARCHED:
                notices.append(
                    f"Single ops were searched for changes in the last {len(ages):,} runs only;"
                    " name an op or a series, or query change_points, to go further back."
                )
                break
            ages[run_id] = len(ages)
        params = {"tags": self.tags, "runs": list(ages), "margin": _RUNS_AROUND}
        near = self.db.query(_NEIGHBOURS, params).column("run_id")
        found = self._level_changes(metrics, _EVERY_OP, near)
        return sorted(
            (self._change(row) for row in found if row["is_change"] and row["run_id"] in ages),
            key=lambda c: (
                ages[c.run_id],
                _METRICS.index(c.metric),
                -abs(c.after - c.before),
                c.op_key,
            ),
        )

    def keys_named(self, op: str) -> list[str]:
        """The keys that `op` means. Names shift, so in each series its latest bearers count."""
        found = self.db.query(
            "SELECT run_id, op_key FROM op_figures"
            " WHERE (op_key = %(op)s OR %(name)s IN (op_name, graph || '/' || op_name))"
            " AND run_id + 0 = ANY(%(runs)s)",
            {"op": op, "name": without_slot(op), "runs": list(self.runs)},
        )
        if not found:
            names = self.db.query(
                "SELECT DISTINCT op_name FROM op_figures WHERE run_id = ANY(%s)",
                [list(self.runs)[:_FEWEST_RUNS_SEARCHED]],
            ).column("op_name")
            like = sorted(name for name in names if op.lower() in name.lower())[:3]
            like = like or get_close_matches(op, names)
            hint = f" Did you mean {', '.join(map(repr, like))}?" if like else ""
            hint = hint or " For a logged metric, use --metric."
            raise UsageError(f"None of these runs measured an op named {op!r}.{hint}")
        having = set(found.column("run_id"))
        latest = {run["series"]: id for id, run in reversed(self.runs.items()) if id in having}
        return sorted({key for run_id, key in found.tuples if run_id in latest.values()})

    def _level_changes(
        self, metrics: list[str], keys: list[str] | None, among: list[int] | None = None
    ) -> Rows:
        """The changes and doubts of the ops with `keys`, of _EVERY_OP or of the _WHOLE_STEP."""
        params = {"tags": self.tags, "series": self.series, "metrics": metrics, "keys": keys}
        return self.db.query(_CHANGES, {**params, "among": among, "of_ops": keys != _WHOLE_STEP})

    def _change(self, row: Row) -> Change:
        context = self.changed_between(row["previous_run"], row["run"])
        cause = self.db.value(_MAIN_CAUSES, dict(row)) if row["metric"] == "step_time" else None
        kind = ChangeKind(row["kind"])
        return _record(Change, row, changed_there=context, kind=kind, cause=cause)


def _record(of_class: type[_T], row: Mapping[str, Any], **others: object) -> _T:
    """Fills a dataclass with `others`, and its remaining fields with the row's columns."""
    values = {**row, **others}
    return of_class(**{field.name: values[field.name] for field in fields(of_class)})


def _changed_between(db: Client, previous_run: str, run: str) -> tuple[str, ...]:
    """What differs between two runs. Ops cost more, so they count only if nothing else does."""
    pair = [previous_run, run]
    found = db.query("SELECT summary FROM compare_context(%s, %s)", pair)
    if not found and db.value(_BOTH_HAVE_OPS, pair):
        found = db.query(_OP_CHANGES, pair)
    return tuple(found.column("summary"))
