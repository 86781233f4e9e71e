"""Asks whether one run is slower, or takes more memory. 52_slowdown_verdict.sql decides."""

from psycopg import sql

from archive.analysis.compare import timing_report
from archive.analysis.compare.calls import pair_rows, run_pair, select_from
from archive.analysis.compare.comparison import MEMORY_CHANGES, TimeComparison, Verdict
from archive.analysis.compare.thresholds import Thresholds
from archive.analysis.runs.references import RunRef
from archive.db.client import Client
from archive.db.rows import Rows

# The first ops and all that changed, each after the number of ops and whether any is unchanged.
# Fetching all the rows of a large graph would take longer than judging them.
_NOTABLE_TIMINGS = """
    WITH ops AS MATERIALIZED ({})
    SELECT (SELECT count(*) FROM ops), EXISTS (SELECT FROM ops WHERE verdict = 'unchanged'), *
    FROM ops
    WHERE rank = 1 OR rank <= coalesce(%(limit)s, rank) OR verdict IN ('slower', 'faster')
        OR memory_verdict IN ('grown', 'shrunk')
    ORDER BY rank
"""


def compare_runs(db: Client, baseline: RunRef, run: RunRef, thresholds: Thresholds) -> Rows:
    return pair_rows(db, "compare_runs", baseline, run, thresholds.for_whole_step())


def compare_timings(
    db: Client,
    baseline: RunRef,
    run: RunRef,
    thresholds: Thresholds,
    limit: int | None,
    offset: int,
) -> Rows:
    given = thresholds.for_ops()
    return pair_rows(db, "compare_timings", baseline, run, given, limit=limit, offset=offset)


def compare_time(
    db: Client, baseline: RunRef, run: RunRef, thresholds: Thresholds, limit: int | None
) -> TimeComparison:
    """The verdicts on the whole step and on the ops, with a conclusion."""
    with db.snapshot():
        figures = compare_runs(db, baseline, run, thresholds)
        arguments = {**run_pair(db, baseline, run), **thresholds.for_ops()}
        query = sql.SQL(_NOTABLE_TIMINGS).format(select_from("compare_timings", arguments))
        found = db.query(query, {**arguments, "limit": limit})
    total, is_any_unchanged = found.tuples[0][:2] if found else (0, False)
    ops = Rows(found.columns[2:], (row[2:] for row in found.tuples))
    verdicts = {*figures.column("verdict"), *ops.column("verdict"), *ops.column("memory_verdict")}
    kept = ops.where(
        lambda op: limit is None or op["rank"] <= limit or op["memory_verdict"] in MEMORY_CHANGES
    )
    return TimeComparison(
        conclusion=timing_report.conclusion(figures, ops, is_any_op_unchanged=is_any_unchanged),
        is_finding=bool(verdicts & {Verdict.SLOWER, Verdict.GROWN}),
        figures=figures,
        ops=Rows(ops.columns, kept.tuples, hidden=total - len(kept)),
    )
