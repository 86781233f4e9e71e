"""Describes a run's typical step for a reader."""

from archive import text
from archive.analysis.filters import describe_steps
from archive.db.rows import Row
from archive.text.lines import Line, labelled

# The parts of an op's time, each with its column.
TIME_PARTS = {"host": "host_us", "kernel": "kernel_us", "copy": "copy_us"}


def describe_typical_step(step: Row, *, is_whole_run: bool) -> list[Line]:
    """Describes a row of `Archive.typical_step`."""
    profiled = describe_steps(step["first_step"], step["last_step"])
    span = text.duration(step["step_us"])
    if step["profiles"] > 1:
        low, high = text.duration(step["step_p25_us"]), text.duration(step["step_p75_us"])
        span += f", the median of {step['profiles']:,} (middle half {low} to {high})"
        if is_whole_run and step["first_step"] is not None:
            profiled += ", without warm-up"
    sums = [
        f"{name} {text.duration(step[column])}"
        for name, column in TIME_PARTS.items()
        if step[column] is not None
    ]
    memory = [
        f"{text.size(step[column])} {what}"
        for column, what in (("peak_bytes", "at the peak"), ("allocated_bytes", "allocated in all"))
        if step[column] is not None
    ]
    return [
        Line("profiled", [profiled]),
        Line("step time", [span]),
        *labelled("sum of ops", [f"{', '.join(sums)} (ops can overlap)" if sums else None]),
        Line("memory", [", ".join(memory) or "not traced"]),
    ]
