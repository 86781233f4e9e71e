"""Measured figures, and changes in them."""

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


def before_and_after(before: float, after: float, unit: str | None) -> str:
    """9.2 ms > 11 ms (+20%)"""
    ratio = f" ({change(after / before - 1)})" if before else ""
    return f"{quantity(before, unit)} > {quantity(after, unit)}{ratio}"
