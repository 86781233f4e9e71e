"""Measured figures, and changes in them."""

import math
from collections.abc import Iterable

from archive import text

_FAR_OUT = 20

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
        case None:  # A metric.
            return metric_value(value)
    return text.number(value)


def metric_value(value: float | None) -> str:
    is_long = value is not None and 1e6 <= abs(value) < math.inf
    return f"{value:.4g}" if is_long else text.number(value, 4)


def step_noun(name: str) -> str:
    """Keras's steps are epochs, and its metrics' names say so."""
    return "epoch" if name.startswith("epoch_") else "step"


def metric_step(name: str, step: int) -> str:
    return f"{step_noun(name)} {step}"


def usual_range(values: Iterable[float]) -> tuple[float, float]:
    """The least and greatest finite value, without those that would flatten all the rest."""
    finite = sorted((value for value in values if abs(value) < 1e300), key=abs)
    if not finite:
        return 0, 0
    usual = abs(finite[(len(finite) - 1) * 3 // 4]) or math.inf
    kept = [value for value in finite if abs(value) <= _FAR_OUT * usual]
    return min(kept), max(kept)


def change(fraction: float | None) -> str:
    if fraction is None:
        return text.UNKNOWN
    return f"{1 + fraction:.1f}x" if fraction >= 1 else f"{round(100 * fraction):+}%"


def before_and_after(before: float, after: float, unit: str | None) -> str:
    """9.2 ms > 11 ms (+20%)"""
    # Across zero a ratio misleads, and that of a metric that blew up says nothing more.
    has_ratio = 0 < before < math.inf and 0 <= after < 1e6 * before
    ratio = f" ({change(after / before - 1)})" if has_ratio else ""
    return f"{quantity(before, unit)} > {quantity(after, unit)}{ratio}"
