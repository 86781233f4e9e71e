"""Figures over the runs of a series, and the runs at which they changed level."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache, partial

from psycopg.types.json import Jsonb

from archive.analysis.filters import without_slot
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
from archive.analysis.runs.references import RunRef, resolve
from archive.db.client import Client
from archive.db.rows import Row, Rows
from archive.errors import UsageError

_RUN_METRICS = (
    *("step_time", "dump_step_time", "peak_memory", "allocated_memory"),
    *("nonfinite_share", "zero_share"),
)
# An op's metric is judged among the runs that have this figure for the whole step.
_OP_METRICS = {"op_time": "step_time", **{metric: metric for metric in _RUN_METRICS[3:]}}
_GROUPS: dict[str, tuple[str, ...]] = {
    MetricGroup.TIME: ("step_time", "dump_step_time", "op_time"),
    MetricGroup.MEMORY: ("peak_memory", "allocated_memory"),
    MetricGroup.NONFINITE: ("nonfinite_share",),
    MetricGroup.ZEROS: ("zero_share",),
}
# Searching every op for changes takes about 4 microseconds for each op, run and metric.
_OPS_SEARCHED = 40_000
_FEWEST_RUNS_SEARCHED = 5
# The runs on either side that give the levels around those that are searched.
_RUNS_AROUND = 8
# As the keys of the ops to search.
_EVERY_OP = None
_WHOLE_STEP: list[str] = []

_RUNS = """
    SELECT run_id, run, started_at, series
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
    WHERE run_id = ANY(%(runs)s) AND op_key = ANY(%(keys)s) AND metric = ANY(%(metrics)s)
        AND figure IS NOT NULL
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
_OP_CHANGES = """
    SELECT concat(ops, CASE ops WHEN 1 THEN ' op ' ELSE ' ops ' END,
        CASE WHEN change NOT IN ('added', 'removed') THEN 'changed in ' END, change) AS summary
    FROM (
        SELECT change, count(DISTINCT coalesce(op_id, baseline_op_id)) AS ops
        FROM compare_ops(%s, %s) GROUP BY change
    ) AS counted
    ORDER BY change
"""


@dataclass(frozen=True)
class _Scope:
    """The runs that are looked at, by id and the latest first.

    `earlier` is as in HistoryReport, and `changed_between` says what differs between two runs.
    """

    runs: dict[int, Row]
    earlier: dict[str, str]
    tags: Jsonb
    changed_between: Callable[[str, str], tuple[str, ...]]


def series_history(
    db: Client,
    op: str | None,
    *,
    tags: Mapping[str, str] | None,
    series: str | None,
    run: RunRef | None,
    metrics: Iterable[str] | None,
    last: int | None,
    until: RunRef | None,
) -> HistoryReport:
    """Gathers the trends and changes of the whole step, or of one op."""
    wanted = _metrics(metrics)
    if last is not None and last < 1:
        raise UsageError("A history needs at least one run.")
    with db.snapshot():
        scope = _history_scope(db, tags or {}, _chosen_series(db, series, run), last, until)
        cut = f"Only the last {last or 0:,} runs of a series; --last 0 has all."
        notices = [cut] if scope.earlier else []
        if not scope.runs:
            return HistoryReport((), notices=("No run matches.",))
        op_changes: list[Change] = []
        if op is None:
            trends = _step_trends(db, scope, wanted)
            # Inf and NaN spread to hundreds of ops, so their shares are searched on request.
            searched = wanted if metrics else ["op_time", "allocated_memory"]
            op_changes = _level_changes_of_ops(db, scope, searched, notices)
        else:
            trends = _op_trends(db, scope, wanted, _keys_named(db, scope, op))
    if not trends:
        notices.append("None of these runs measured that.")
    return HistoryReport(tuple(trends), tuple(op_changes), tuple(notices), scope.earlier)


def _chosen_series(db: Client, series: str | None, run: RunRef | None) -> str | None:
    if run is None:
        return series
    if series is not None:
        raise UsageError("Give a series or a run, not both.")
    of_run = "SELECT series FROM _series_members WHERE run_id = %s"
    return str(db.value(of_run, [resolve(db, run).run_id]))


def _history_scope(
    db: Client, tags: Mapping[str, str], series: str | None, last: int | None, until: RunRef | None
) -> _Scope:
    wanted = Jsonb({key: str(value) for key, value in tags.items()})
    runs: dict[int, Row] = {}
    counts: dict[str, int] = {}
    earlier: dict[str, str] = {}
    until_id = None if until is None else resolve(db, until).run_id
    params = {"tags": wanted, "series": series, "last": last, "until": until_id}
    for row in db.query(_RUNS, params):
        counts[row["series"]] = counts.get(row["series"], 0) + 1
        if last is None or counts[row["series"]] <= last:
            runs[row["run_id"]] = row
        else:
            earlier[row["series"]] = row["run"]
    return _Scope(runs, earlier, wanted, cache(partial(_changed_between, db)))


def _changed_between(db: Client, previous_run: str, run: str) -> tuple[str, ...]:
    """What differs between two runs. Ops cost more, so they count only if nothing else does."""
    pair = [previous_run, run]
    found = db.query("SELECT summary FROM compare_context(%s, %s)", pair)
    return tuple(found.column("summary") or db.query(_OP_CHANGES, pair).column("summary"))


def _step_trends(db: Client, scope: _Scope, wanted: Sequence[str]) -> list[Trend]:
    metrics = [metric for metric in _RUN_METRICS if metric in wanted]
    points = db.query(_RUN_POINTS, {"runs": list(scope.runs), "metrics": metrics})
    return _trends(scope, points, _level_changes(db, scope, metrics, _WHOLE_STEP))


def _op_trends(db: Client, scope: _Scope, wanted: Sequence[str], keys: list[str]) -> list[Trend]:
    metrics = [metric for metric in _OP_METRICS if metric in wanted]
    figures = [_OP_METRICS[metric] for metric in metrics]
    params = {"runs": list(scope.runs), "keys": keys, "metrics": figures}
    changes = _level_changes(db, scope, metrics, keys)
    return _trends(scope, db.query(_OP_POINTS, params), changes)


def _level_changes_of_ops(
    db: Client, scope: _Scope, wanted: Sequence[str], notices: list[str]
) -> list[Change]:
    metrics = [metric for metric in _OP_METRICS if metric in wanted]
    runs = _searchable_runs(db, scope, [_OP_METRICS[m] for m in metrics], notices)
    near = db.query(_NEIGHBOURS, {"tags": scope.tags, "runs": runs, "margin": _RUNS_AROUND})
    found = _level_changes(db, scope, metrics, _EVERY_OP, among=near.column("run_id"))
    ages = {row["run"]: age for age, row in enumerate(scope.runs.values())}
    return sorted(
        _changes(scope, found, set(runs)),
        key=lambda c: (ages[c.run], metrics.index(c.metric), -abs(c.after - c.before), c.op_key),
    )


def _searchable_runs(
    db: Client, scope: _Scope, figures: list[str], notices: list[str]
) -> list[int]:
    """The latest runs with such figures, as many as can be searched op by op at once."""
    sizes = db.query(
        "SELECT run_id, CASE WHEN bool_or(metric LIKE '%%share') THEN max(graph_ops) ELSE 0 END"
        " + max(node_stats / greatest(profiles, 1)) FROM run_figures JOIN run_totals"
        " USING (run_id) WHERE run_id = ANY(%s) AND metric = ANY(%s) GROUP BY run_id",
        [list(scope.runs), figures],
    )
    ops_of = dict(sizes.tuples)
    runs: list[int] = []
    total = 0
    for run_id in filter(ops_of.__contains__, scope.runs):
        total += ops_of[run_id]
        if total > _OPS_SEARCHED and len(runs) >= _FEWEST_RUNS_SEARCHED:
            notices.append(
                f"Single ops were searched for changes in the last {len(runs):,} runs only;"
                " name an op or a series, or query change_points, to go further back."
            )
            break
        runs.append(run_id)
    return runs


def _level_changes(
    db: Client,
    scope: _Scope,
    metrics: list[str],
    keys: list[str] | None,
    among: list[int] | None = None,
) -> Rows:
    """The changes and doubts of the ops with `keys`, or else of _EVERY_OP or the _WHOLE_STEP."""
    series = list({run["series"] for run in scope.runs.values()})
    params = {"tags": scope.tags, "series": series, "metrics": metrics, "keys": keys}
    return db.query(_CHANGES, {**params, "among": among, "of_ops": keys != _WHOLE_STEP})


def _keys_named(db: Client, scope: _Scope, op: str) -> list[str]:
    """The keys that `op` means. Names shift, so in each series its latest bearers count."""
    found = db.query(
        "SELECT run_id, op_key FROM op_figures"
        " WHERE (op_key = %(op)s OR %(name)s IN (op_name, graph || '/' || op_name))"
        " AND run_id + 0 = ANY(%(runs)s)",
        {"op": op, "name": without_slot(op), "runs": list(scope.runs)},
    )
    if not found:
        names = db.query(
            "SELECT DISTINCT op_name FROM op_figures WHERE run_id = ANY(%s)",
            [list(scope.runs)[:_FEWEST_RUNS_SEARCHED]],
        ).column("op_name")
        like = sorted(name for name in names if op.lower() in name.lower())[:3]
        like = like or get_close_matches(op, names)
        hint = f" Did you mean {', '.join(map(repr, like))}?" if like else ""
        raise UsageError(f"None of these runs measured an op named {op!r}.{hint}")
    having = set(found.column("run_id"))
    latest = {
        row["series"]: run_id for run_id, row in reversed(scope.runs.items()) if run_id in having
    }
    chosen = set(latest.values())
    return sorted({key for run_id, key in found.tuples if run_id in chosen})


def _metrics(asked: Iterable[str] | None) -> list[str]:
    known = [*_RUN_METRICS, "op_time"]
    found: list[str] = []
    for name in [asked] if isinstance(asked, str) else asked or known:
        if name not in _GROUPS and name not in known:
            raise UsageError(f"{name!r} is not a metric; there are {', '.join(_GROUPS)}.")
        found += _GROUPS.get(name, [name])
    return found


def _changes(scope: _Scope, found: Rows, runs: Container[int]) -> list[Change]:
    """The change points of those runs."""
    stored = Change.__dataclass_fields__.keys() - {"changed_there", "kind"}
    return [
        Change(
            **{field: row[field] for field in stored},
            changed_there=scope.changed_between(row["previous_run"], row["run"]),
            kind=ChangeKind(row["kind"]),
        )
        for row in found
        if row["is_change"] and row["run_id"] in runs
    ]


def _trends(scope: _Scope, figures: Iterable[Row], changes: Rows) -> list[Trend]:
    """Groups figures into trends. Those measured in different ways go into different ones."""
    ages = {run_id: age for age, run_id in enumerate(scope.runs)}
    series = {row["series"]: None for row in scope.runs.values()}
    places = {name: place for place, name in enumerate(("op_time", *_RUN_METRICS))}
    groups: dict[tuple[str, str | None, str, str], list[Row]] = {}
    for row in sorted(figures, key=lambda row: -ages[row["run_id"]]):
        key = (scope.runs[row["run_id"]]["series"], row["op_key"], row["metric"], row["basis"])
        groups.setdefault(key, []).append(row)
    found = {(c.run, c.op_key, c.metric): c for c in _changes(scope, changes, scope.runs)}
    doubts = {
        (row["run"], row["op_key"], row["metric"]): Doubt(
            DoubtKind(row["kind"]), row["run"], row["previous_run"], row["before"], row["after"]
        )
        for row in changes
        if not row["is_change"]
    }

    def points(rows: list[Row]) -> Iterator[Point]:
        for row in rows:
            run = scope.runs[row["run_id"]]
            yield Point(run["run"], run["started_at"], row["value"], row["p25"], row["p75"])

    trends = []
    recency = {name: place for place, name in enumerate(series)}
    for key in sorted(groups, key=lambda k: (recency[k[0]], k[1] or "", places[k[2]], k[3])):
        name, op_key, metric, basis = key
        latest, own = groups[key][-1], tuple(points(groups[key]))
        at = [(point.run, op_key, metric) for point in own]
        op = (latest["op_name"], latest["graph"], op_key)
        changed = tuple(filter(None, map(found.get, at)))
        doubted = tuple(filter(None, map(doubts.get, at)))
        trends.append(Trend(name, metric, latest["unit"], *op, own, changed, basis, doubted))
    return trends
