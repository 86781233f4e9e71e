"""Measured figures, and changes in them."""

from collections.abc import Iterable, Mapping
from typing import Any

from archive import text

METRIC_LABELS = {
    "step_time": "step time",
    "host_time": "host time",
    "kernel_time": "kernel time",
    "copy_time": "copy time",
    "dump_step_time": "step time in the debugger",
    "run_wide_shift": "run-wide shift",
    "op_time": "time",
    "peak_memory": "peak memory",
    "allocated_memory": "allocated memory",
    "nonfinite_share": "non-finite tensors",
    "faults": "faults",
    "zero_share": "zero elements",
}
# From this size on, a difference beside the word "unchanged" looks like a mistake.
_STRIKING_CHANGE = 0.1


def quantity(value: float | None, unit: str | None) -> str:
    match unit:
        case "us":
            return text.duration(value)
        case "bytes":
            return text.size(value)
        case "share":
            return text.UNKNOWN if value is None else f"{text.number(100 * value, 3)}%"
        case "factor" if value is not None:
            return f"{value:.2f}x"
    return text.number(value)


def change(fraction: float | None) -> str:
    if fraction is None:
        return text.UNKNOWN
    return f"{1 + fraction:.1f}x" if fraction >= 1 else f"{round(100 * fraction):+}%"


def why_unchanged(rows: Iterable[Mapping[str, Any]]) -> str | None:
    """For rows of compare_runs or compare_timings that seem to contradict their verdict."""
    if not any(
        row["verdict"] == "unchanged"
        and abs(row["change"] or 0) >= _STRIKING_CHANGE
        and not row.get("note")
        for row in rows
    ):
        return None
    return (
        "Unchanged means that no change could be shown: a difference is within the noise or a"
        " run-wide shift, or under a threshold, such as the least share of the step."
    )
