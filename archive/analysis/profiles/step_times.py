"""The time of each profiled step, for charts."""

from archive.analysis.runs.references import RunRef, resolve
from archive.db.client import Client
from archive.db.rows import Rows

_STEP_TIMES = """
    SELECT step, step_us, total FROM (
        SELECT step, span_us AS step_us, count(*) OVER () AS total,
            row_number() OVER (ORDER BY step, position) - 1 AS place
        FROM profiles WHERE run_id = %(id)s AND step IS NOT NULL AND span_us IS NOT NULL
    ) AS p
    WHERE place %% ((total - 1) / %(most)s + 1) = 0
    ORDER BY place
"""


def step_times(db: Client, run: RunRef, *, most: int = 300) -> Rows:
    """`step` and `step_us` of each profile; of an even sample, if there are over `most`."""
    rows = db.query(_STEP_TIMES, {"id": resolve(db, run).run_id, "most": max(most, 1)})
    hidden = rows[0]["total"] - len(rows) if rows else 0
    return Rows(rows.columns[:2], [values[:2] for values in rows.tuples], hidden=hidden)
