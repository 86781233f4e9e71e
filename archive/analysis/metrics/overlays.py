"""Several runs side by side: their curves, and the table of a sweep. Only rollups are read."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import isfinite

from archive.analysis.runs.references import RunRef, resolve
from archive.db.client import Client
from archive.db.rows import Rows
from archive.errors import UsageError

# Each metric once, the most telling first.
_LOGGED = """
    SELECT series_id, name, label, _metric_direction(split, name) AS direction,
        ARRAY(
            SELECT glob FROM unnest(%(names)s::text[]) AS glob WHERE _fits_metric(split, name, glob)
        ) AS asked_as,
        _is_keras_copy(name) AS is_copy
    FROM (
        SELECT series_id, split, name, label, count(*) AS runs FROM metric_rollups
        WHERE run_id = ANY(%(runs)s) GROUP BY 1, 2, 3, 4
    ) AS logged
    ORDER BY _metric_rank(label, name), runs DESC, label COLLATE "C"
"""
_CURVES = """
    SELECT r.name AS run, split, m.name, label, points, curve_steps AS steps,
        curve_values AS values, run_id
    FROM metric_rollups AS m JOIN runs AS r USING (run_id)
    WHERE run_id = ANY(%(runs)s) AND series_id = ANY(%(series)s)
    ORDER BY array_position(%(series)s, series_id), array_position(%(runs)s, run_id)
"""
_LAST_VALUES = """
    SELECT run_id, label, last_value FROM metric_rollups
    WHERE run_id = ANY(%s) AND series_id = ANY(%s)
"""
_PARAMETERS = """
    SELECT name, run_id, value, number FROM run_params WHERE run_id = ANY(%s)
    ORDER BY source <> 'hparams', name LIKE '%%.%%', name COLLATE "C"
"""
_MAIN_METRICS = 4
EVERY_METRIC = "*"


@dataclass(frozen=True)
class Trial:
    """A run of a sweep, with its parameters and the last value of each metric."""

    run: str
    run_id: int
    parameters: Mapping[str, str]
    metrics: Mapping[str, float]


@dataclass(frozen=True)
class Sweep:
    """The runs, best first by the first of `metrics`, and the `parameters` that vary among them."""

    parameters: tuple[str, ...]
    metrics: tuple[str, ...]
    trials: tuple[Trial, ...]

    def to_rows(self) -> Rows:
        rows = [
            (t.run, *map(t.parameters.get, self.parameters), *map(t.metrics.get, self.metrics))
            for t in self.trials
        ]
        return Rows(("run", *self.parameters, *self.metrics), rows)


def logged_metrics(db: Client, run_ids: list[int], names: Iterable[str] = ()) -> Rows:
    """The metrics that any of the runs logged, or those of them with one of the names."""
    names = [names] if isinstance(names, str) else list(names)
    rows = db.query(_LOGGED, {"runs": run_ids, "names": names})
    if not names:
        return rows.where(lambda row: not row["is_copy"])
    found = {name for asked_as in rows.column("asked_as") for name in asked_as}
    if run_ids and (unknown := [name for name in names if name not in {*found, EVERY_METRIC}]):
        known = ", ".join(rows.column("label")[:_MAIN_METRICS])
        hint = f"; they have such as {known}" if known else ", which logged none"
        raise UsageError(f"{unknown[0]!r} is not a metric of these runs{hint}.")
    return rows.where(lambda row: row["asked_as"])


def curves(db: Client, runs: Iterable[RunRef], names: Iterable[str], most: int | None) -> Rows:
    """A row for each run's curve of each metric. `hidden` counts the metrics past the `most`."""
    with db.snapshot() as connection:
        ids = list(_named_runs(db, runs))
        series = logged_metrics(db, ids, names).column("series_id")
        # As binary, the arrays of 100 runs are read in half the time.
        found = connection.execute(_CURVES, {"runs": ids, "series": series[:most]}, binary=True)
        columns = [column.name for column in found.description or ()]
        return Rows(columns, found.fetchall(), hidden=len(series) - len(series[:most]))


def sweep(db: Client, runs: Iterable[RunRef], names: Iterable[str], sort: str | None) -> Sweep:
    with db.snapshot():
        named = _named_runs(db, runs)
        ids = list(named)
        metrics = list(logged_metrics(db, ids, names)[: None if names else _MAIN_METRICS])
        if sort:
            metrics = [*logged_metrics(db, ids, sort)[:1], *metrics]
        last_values = db.query(_LAST_VALUES, [ids, [metric["series_id"] for metric in metrics]])
        parameters = _varying(db.query(_PARAMETERS, [ids]))
    values: dict[int, dict[str, float]] = defaultdict(dict)
    for run_id, label, value in last_values.tuples:
        values[run_id][label] = value
    trials = [
        Trial(run, id, {name: of[id] for name, of in parameters.items() if id in of}, values[id])
        for id, run in named.items()
    ]
    if metrics:
        label, sign = metrics[0]["label"], -1 if metrics[0]["direction"] == "higher" else 1

        def badness(trial: Trial) -> tuple[int, float]:
            value = trial.metrics.get(label)
            return (2, 0) if value is None else (0, sign * value) if isfinite(value) else (1, 0)

        trials.sort(key=badness)
    return Sweep((*parameters,), (*dict.fromkeys(m["label"] for m in metrics),), (*trials,))


def _varying(parameters: Rows) -> dict[str, dict[int, str]]:
    """Each run's value of each parameter that has several. One that repeats another is left out."""
    by_name: dict[str, dict[int, str]] = defaultdict(dict)
    meanings = defaultdict(set)
    for name, run_id, value, number in parameters.tuples:
        by_name[name][run_id] = value
        meanings[name].add(value if number is None else number)
    varying: dict[str, dict[int, str]] = {}
    for name, values in by_name.items():
        is_repeat = "." in name and values in varying.values()
        if len(meanings[name]) > 1 and not is_repeat:
            varying[name] = values
    return varying


def _named_runs(db: Client, runs: Iterable[RunRef]) -> dict[int, str]:
    """The name of each run, by its id. Ids are looked up together, since there may be many."""
    runs = [runs] if isinstance(runs, RunRef) else list(runs)
    ids = [run for run in runs if isinstance(run, int)]
    known = dict(db.query("SELECT run_id, name FROM runs WHERE run_id = ANY(%s)", [ids]).tuples)
    named = {}
    for run in runs:
        if isinstance(run, int) and run in known:
            named[run] = known[run]
        else:
            found = resolve(db, run)
            named[found.run_id] = found.name
    return named
