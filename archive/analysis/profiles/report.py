"""Describes a run's typical step for a reader."""

import math
from typing import NamedTuple

from archive import text
from archive.analysis.filters import describe_steps
from archive.db.rows import Row
from archive.text.lines import Line, labelled

# The parts of an op's time, each with its column.
TIME_PARTS = {"host": "host_us", "kernel": "kernel_us", "copy": "copy_us"}
_ACTIVITIES = {"train": "training", "validation": "validation", "predict": "prediction"}
# A part of the step that is smaller than this needs no explanation.
_NOTABLE_SHARE = 0.05
_NOTABLE_MEAN = 1.5


class StepPart(NamedTuple):
    name: str
    time_us: float
    share: float
    remark: str | None


def split_step(step: Row) -> list[StepPart]:
    """Lists the parts of a row of `Archive.typical_step`, which add up. RunMetadata has none."""
    if step["compute_us"] is None or not step["step_us"]:
        return []
    notable = _NOTABLE_SHARE * step["step_us"]
    waiting, between, within = None, None, []
    if step["input_us"] >= notable and step["input_stage"]:
        waiting = f"mostly waiting for the tf.data stage {step['input_stage']}"
    if step["tracing_us"] >= notable:
        traces = text.plural(step["traces"], "trace")
        within.append(f"{text.duration(step['tracing_us'])} tracing functions ({traces})")
    if step["eager_us"] >= notable:
        ops = text.plural(step["eager_ops"], "op")
        within.append(f"{text.duration(step['eager_us'])} running {ops} eagerly")
    if (step["between_us"] or 0) >= notable:
        between = "callbacks, logging, or data that is loaded without tf.data"
    parts = [
        # A program without tf.data loads its data between the steps.
        ("input", step["input_us"] or None, waiting),
        ("compute", step["compute_us"], f"with {' and '.join(within)}" if within else None),
        ("copies", step["transfer_us"] or None, None),
        ("between steps", step["between_us"], between),
    ]
    return [
        StepPart(name, time, time / step["step_us"], remark)
        for name, time, remark in parts
        if time is not None
    ]


def remark_on_step(step: Row) -> list[str]:
    """Says what the step time alone would hide."""
    remarks = []
    if step["batches"] > 1:
        remarks.append(f"each step runs {step['batches']:,} batches")
    if (step["mean_period_us"] or 0) > _NOTABLE_MEAN * (step["step_us"] or math.inf):
        mean = text.duration(step["mean_period_us"])
        remarks.append(f"a few steps take far longer, so that the mean is {mean}")
    return remarks


def _aligned(parts: list[StepPart]) -> list[list[str | None]]:
    width = max((len(part.name) for part in parts), default=0)
    return [
        [f"{name:{width}} {text.duration(time):>8} {text.percent(share):>6}", remark]
        for name, time, share, remark in parts
    ]


def describe_typical_step(step: Row, *, is_whole_run: bool) -> list[Line]:
    """Describes a row of `Archive.typical_step`."""
    profiled = describe_steps(step["first_step"], step["last_step"])
    span = text.duration(step["step_us"])
    if step["periods"]:
        span += " from one step's start to the next"
    if (timed := step["periods"] or step["profiles"]) > 1:
        low, high = text.duration(step["step_p25_us"]), text.duration(step["step_p75_us"])
        span += f", the median of {timed:,} (middle half {low} to {high})"
    if step["phase"]:
        profiled += f" of {_ACTIVITIES[step['phase']]}"
    if step["profiles"] > 1 and is_whole_run and step["first_step"] is not None:
        profiled += ", without warm-up"
    sums = [
        f"{name} {text.duration(step[column])}"
        for name, column in TIME_PARTS.items()
        if step[column]
    ]
    memory = [
        f"{text.size(step[column])} {what}"
        for column, what in (("peak_bytes", "at the peak"), ("allocated_bytes", "allocated in all"))
        if step[column] is not None
    ]
    return [
        Line("profiled", [profiled]),
        *labelled("step time", [span, *remark_on_step(step)]),
        *labelled("of which", _aligned(split_step(step))),
        *labelled("sum of ops", [f"{', '.join(sums)} (ops can overlap)" if sums else None]),
        Line("memory", [", ".join(memory) or "not known"]),
    ]
