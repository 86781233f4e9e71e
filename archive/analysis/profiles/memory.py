"""The peaks of a captured run's allocators, and what was held at them."""

from archive.analysis.runs.queries import timing_notices
from archive.analysis.runs.references import RunRef, resolve
from archive.db.client import Client
from archive.db.rows import Rows

_PEAKS = "SELECT * FROM memory_peaks WHERE run_id = %s ORDER BY peak_bytes DESC, host, allocator"
_HELD = """
    SELECT * FROM memory_at_peak WHERE run_id = %s
    ORDER BY peak_bytes DESC, host, allocator, bytes DESC, holder, op_name
"""


def memory_peaks(db: Client, ref: RunRef) -> Rows:
    """Lists the run's allocators, the fullest first."""
    return db.query(_PEAKS, [resolve(db, ref).run_id])


def memory_at_peak(db: Client, ref: RunRef, limit: int | None, offset: int) -> Rows:
    """Lists what each allocator held at its peak, in the order of `memory_peaks`."""
    run = resolve(db, ref)
    rows = db.query(_HELD, [run.run_id], limit, offset)
    rows = rows.with_notices(*timing_notices(db, [run.run_id]))
    if rows or rows.hidden or offset:
        return rows
    return rows.with_notices(f"{run.name} has no profiler capture that recorded allocations.")
