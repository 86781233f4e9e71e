"""The peaks of a captured run's allocators, and what was held at them."""

from archive import text
from archive.analysis.runs.references import RunRef, resolve
from archive.db.client import Client
from archive.db.rows import Row, Rows
from archive.text.lines import Line, labelled

MOST_NAMED = 3
_HOLDERS = {
    "earlier": "(allocated before the capture)",
    "unnamed": "(no op named)",
    "reserved": "(reserved for compiled programs)",
}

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
    if rows or rows.hidden or offset:
        return rows
    return rows.with_notices(f"{run.name} has no profiler capture that recorded allocations.")


def holder_name(held: Row) -> str:
    """Names a row of `memory_at_peak`."""
    return str(held["op_name"] or _HOLDERS[held["holder"]])


def describe_memory(peaks: Rows, held: Rows) -> list[Line]:
    """Describes the fullest allocators, the first one's largest holders, and any growth."""
    if not peaks:
        return []
    fullest = [f"{peak['allocator']} {text.size(peak['peak_bytes'])}" for peak in peaks]
    if len(fullest) > MOST_NAMED:
        fullest[MOST_NAMED:] = [f"{len(fullest) - MOST_NAMED} more"]
    holders = [
        f"{text.size(row['bytes'])} {text.shortened(holder_name(row))}"
        for row in held
        if (row["host"], row["allocator"]) == (peaks[0]["host"], peaks[0]["allocator"])
    ]
    growing = [
        f"{peak['allocator']} holds {text.size(peak['growth_bytes'])} more after each step"
        for peak in peaks
        if peak["growth_bytes"]
    ]
    return [
        *labelled("peaks", [", ".join(fullest) if len(peaks) > 1 else None]),
        *labelled("at the peak", holders[:MOST_NAMED]),
        *labelled("growing", growing[:MOST_NAMED]),
    ]
