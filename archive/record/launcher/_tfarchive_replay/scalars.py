"""Reads each step's loss, and whether loss scaling skipped it, from what the step leaves behind.

To have a compiled step return its loss would change how it is compiled, and so its results.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from . import runtime
from .functions import StepGraph
from .history import Series, Step

# A float32 total resolves an addition of this share of it to better than 1%.
_LEAST_SHARE = 1e-5


def read_counters(graph: StepGraph, inputs: Sequence[Any]) -> dict[int, float]:
    """The values of the loss tracker and of loss scaling, by position."""
    positions = (*(graph.names.tracker or ()), *(graph.names.scaling or ()))
    return {each: float(runtime.read(inputs[each])._numpy()) for each in positions}


def results_of(step: Step) -> dict[str, float]:
    outputs = step.call.outputs or ()
    named = step.graph.names.results.items() if outputs else ()
    return {name: float(outputs[i]._numpy()) for i, name in named if not outputs[i]._rank()}


def fill_in(steps: Sequence[Step], before: dict[int, float], after: dict[int, float]) -> None:
    """Sets `loss` and `is_skipped` of the steps of one call, where they can be told."""
    names = steps[0].graph.names
    if names.tracker and after[names.tracker[1]] > before[names.tracker[1]]:
        _fill_in_from_mean(
            steps, *((each[names.tracker[0]], each[names.tracker[1]]) for each in (before, after))
        )
    else:
        for step in steps:
            step.loss = results_of(step).get("loss")
    if names.scaling:
        scale, counter = names.scaling
        # The counter starts again when the scale is raised, and when an update is skipped.
        is_skipped = after[counter] == 0 and after[scale] <= before[scale]
        since = int(after[counter])
        halvings = math.log2(before[scale] / after[scale]) if before[scale] and after[scale] else 0
        for left, step in enumerate(reversed(steps)):
            if left == 0:
                step.is_skipped = is_skipped
            elif left < since or after[scale] > before[scale]:
                step.is_skipped = False
            else:  # Within one call, skips are taken to lie next to the last of them.
                step.is_skipped = left < since + max(halvings, 1)


def _fill_in_from_mean(
    steps: Sequence[Step], first: tuple[float, float], last: tuple[float, float]
) -> None:
    """Undoes a running mean, given its total and count before and after the call."""
    if len(steps) == 1:
        steps[0].loss = _added(first[0], last[0], last[1] - first[1])
        return
    if (name := _running_mean(steps[-1], last[0] / last[1])) is None:
        for step in steps:
            step.loss = results_of(step).get("loss")
        return
    # Keras 3 weighs its own mean by the size of each batch.
    is_weighted = last[1] - first[1] != len(steps)
    sizes = [_batch_size(step) if is_weighted else 1 for step in steps]
    total, count = first
    for step, size in zip(steps, sizes):
        added = (last[1] - first[1]) * size / sum(sizes)
        new_total = last[0] if step is steps[-1] else results_of(step)[name] * (count + added)
        step.loss = _added(total, new_total, added)
        total, count = new_total, count + added


def _running_mean(step: Step, mean: float) -> str | None:
    """The name of the result that is the tracker's mean, if the step returns that."""
    results = sorted(results_of(step).items(), key=lambda each: each[0] != "loss")
    for name, value in results:
        if math.isclose(value, mean, rel_tol=1e-6) or (math.isnan(value) and math.isnan(mean)):
            return name
    return None


def loss_of_eager_step(series: Series, model: Any, batch: int | None) -> float | None:
    mean = next((each for each in model.metrics if each.name == "loss"), None)
    now = [as_number(getattr(mean, name, None)) for name in ("total", "count")]
    if now[0] is None or now[1] is None:
        return None
    (total, count), series.tracked = series.tracked if batch else (0.0, 0.0), (now[0], now[1])
    return _added(total, now[0], now[1] - count) if now[1] > count else None


def as_number(value: Any) -> float | None:
    try:
        array = runtime.numpy.asarray(value.numpy() if hasattr(value, "numpy") else value)
        return float(array) if array.ndim == 0 and array.dtype.kind in "fiu" else None
    except (TypeError, ValueError, NotImplementedError):
        return None


def _added(total: float, new_total: float, count: float) -> float | None:
    """The mean of what was added to a total, unless the total is too great to tell."""
    is_resolved = math.isfinite(total) and not abs(new_total - total) < _LEAST_SHARE * abs(total)
    return (new_total - total) / count if is_resolved else None


def _batch_size(step: Step) -> int:
    return next((each._shape_tuple()[0] for each in step.batch if each._rank()), 1) or 1
