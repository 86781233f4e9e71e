"""Describes a captured run's memory for a reader."""

from archive import text
from archive.db.rows import Row, Rows
from archive.text.lines import Line, labelled

MOST_NAMED = 3
_HOLDERS = {
    "earlier": "(allocated before the capture)",
    "unnamed": "(no op named)",
    "reserved": "(reserved for compiled programs)",
}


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
