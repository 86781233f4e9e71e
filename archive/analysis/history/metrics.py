"""The last values of logged metrics over the runs of a series. 62_metric_history.sql judges."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from math import isfinite

from archive import text
from archive.analysis.history.trends import Change, ChangeKind, Point, Trend
from archive.analysis.metrics.overlays import logged_metrics
from archive.db.client import Client
from archive.db.rows import Row
from archive.text.figures import metric_step

_SHOWN_UNASKED = 4
_RUNS_OF_METRICS = """
    SELECT series_id, array_agg(run_id), array_agg(last_step), array_agg(last_value)
    FROM metric_rollups WHERE run_id = ANY(%s) AND series_id = ANY(%s) GROUP BY series_id
"""
_CHANGES = "SELECT * FROM _metric_changes(%s, %b::float8[]) ORDER BY target"

# What else differs between two runs, by their names.
Context = Callable[[str, str], tuple[str, ...]]


@dataclass(frozen=True)
class _End:
    """Where a run's curve ends."""

    run: Row
    step: int
    value: float


def metric_trends(
    db: Client, runs: Mapping[int, Row], names: list[str], context: Context, notices: list[str]
) -> Iterator[Trend]:
    """The trends of the metrics with these names, or without any, of each series' main ones."""
    metrics = logged_metrics(db, list(runs), names)
    ends: dict[int, dict[str, list[_End]]] = defaultdict(lambda: defaultdict(list))
    for metric, *sides in db.query(
        _RUNS_OF_METRICS, [list(runs), metrics.column("series_id")]
    ).tuples:
        for run_id, step, value in zip(*sides, strict=True):
            ends[metric][runs[run_id]["series"]].append(_End(runs[run_id], step, value))
    counts: dict[str, int] = defaultdict(int)
    for metric in metrics:
        for series, its_ends in ends[metric["series_id"]].items():
            counts[series] += 1
            if names or counts[series] <= _SHOWN_UNASKED:
                its_ends.sort(key=lambda end: -end.run["age"])
                yield _trend(db, series, metric, its_ends, context)
    if not names and (rest := max(counts.values(), default=0) - _SHOWN_UNASKED) > 0:
        more = text.plural(rest, "more logged metric")
        notices.append(f"{more} not shown; `--metric metrics` shows all.")


def _trend(db: Client, series: str, metric: Row, ends: list[_End], context: Context) -> Trend:
    points = [Point(end.run["run"], end.run["started_at"], end.value, None, None) for end in ends]
    moves = db.query(_CHANGES, [metric["name"], [end.value for end in ends]]) if ends[1:] else ()
    changes = []
    for move in moves:
        old, new = ends[move["origin"] - 1], ends[move["target"] - 1]
        changed = context(old.run["run"], new.run["run"])
        if old.step != new.step:
            changed += (f"last {metric_step(metric['name'], old.step)} > {new.step}",)
        is_followed = any(m["target"] > move["target"] and m["kind"] != "odd" for m in moves)
        has_ended = is_followed or (
            move["kind"] == ChangeKind.ODD or (not isfinite(new.value) and isfinite(ends[-1].value))
        )
        changes.append(
            Change(
                run=new.run["run"],
                previous_run=old.run["run"],
                series=series,
                started_at=new.run["started_at"],
                op_name=None,
                graph=None,
                op_key=None,
                metric=metric["label"],
                unit=None,
                before=move["before"],
                after=move["after"],
                runs_after=move["runs_after"],
                changed_there=changed,
                kind=ChangeKind(move["kind"]),
                run_id=new.run["run_id"],
                previous_run_id=old.run["run_id"],
                has_ended=has_ended,
            )
        )
    return Trend(series, metric["label"], None, None, None, None, (*points,), (*changes,), "logged")
