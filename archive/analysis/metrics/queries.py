"""One run's metrics and hyperparameters."""

from archive.analysis.filters import IN_STEPS, StepRange, describe_steps, found_nothing
from archive.analysis.runs.references import Run, RunRef, resolve, some_of
from archive.db.client import Client
from archive.db.rows import Rows
from archive.errors import UsageError

_SERIES = """
    SELECT * FROM metric_summary
    WHERE run_id = %(run)s AND (%(metric)s::text IS NULL OR _names_metric(split, name, %(metric)s))
    ORDER BY _metric_rank(label, name), label COLLATE "C"
"""

_POINTS = f"""
    SELECT * FROM metrics
    WHERE run_id = %(run)s AND series_id = ANY(%(series)s::bigint[]) AND {IN_STEPS}
    ORDER BY split NULLS FIRST, name, step, wall_time
"""

_THINNED = """
    SELECT count(*) FROM metric_rollups JOIN runs USING (run_id)
    WHERE run_id = %(run)s AND series_id = ANY(%(series)s::bigint[])
        AND pruned_at IS NOT NULL AND points > cardinality(curve_steps)
"""

_PARAMS = """
    SELECT * FROM run_params WHERE run_id = %s
    ORDER BY source <> 'hparams', strpos(name, '.') > 0, name COLLATE "C"
"""


def list_series(db: Client, run: RunRef, limit: int | None, offset: int) -> Rows:
    found = resolve(db, run)
    rows = db.query(_SERIES, {"run": found.run_id, "metric": None}, limit, offset)
    return (
        rows.with_notices(_why_none(db, found, "scalars")) if found_nothing(rows, offset) else rows
    )


def list_points(
    db: Client, run: RunRef, metric: str | None, steps: StepRange, limit: int | None, offset: int
) -> Rows:
    """Lists the points of the series that `metric` names, or of all."""
    found = resolve(db, run)
    series = db.query(_SERIES, {"run": found.run_id, "metric": metric})
    if not series and (logged := list_series(db, found.run_id, None, 0).column("label")):
        raise UsageError(f"{found.name} has no metric {metric!r}. It has {some_of(logged)}.")
    values = {"run": found.run_id, "series": series.column("series_id")}
    rows = db.query(_POINTS, values | {"first": steps.first, "last": steps.last}, limit, offset)
    if not series:
        return rows.with_notices(_why_none(db, found, "scalars"))
    if thinned := db.value(_THINNED, values):
        return rows.with_notices(
            f"{found.name} was pruned, which left only some points of {thinned:,} of these series:"
            " ingest it again with --restore."
        )
    if abandoned := rows.where(lambda point: point["is_abandoned"]):
        first = min(abandoned.column("step"))
        return rows.with_notices(
            f"{found.name} was rolled back. That abandoned {len(abandoned):,} of these points,"
            f" from step {first} on, which no summary or verdict counts."
        )
    if found_nothing(rows, offset):
        span = describe_steps(min(series.column("first_step")), max(series.column("last_step")))
        return rows.with_notices(f"No point is at those steps; the run has {span}.")
    return rows


def list_params(db: Client, run: RunRef, limit: int | None, offset: int) -> Rows:
    found = resolve(db, run)
    rows = db.query(_PARAMS, [found.run_id], limit, offset)
    if found_nothing(rows, offset):
        return rows.with_notices(_why_none(db, found, "hyperparameters"))
    return rows


def _why_none(db: Client, run: Run, what: str) -> str:
    unread = db.value(
        "SELECT detail || ' ' || remedy FROM run_caveats"
        " WHERE run_id = %s AND kind IN ('summaries_unread', 'ingest_unfinished') ORDER BY kind",
        [run.run_id],
    )
    return str(
        unread or f"{run.name} logged no {what}. They are read from TensorBoard's event files."
    )
