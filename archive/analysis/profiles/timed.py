"""The profiles of a run that have timings, as every question about time starts from them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import StrEnum
from itertools import pairwise
from statistics import mode

from archive.db.database import Connection


class Role(StrEnum):
    """What a profiled step counts as."""

    TYPICAL = "typical"
    WARM_UP = "warm_up"
    OTHER = "other"


@dataclass(frozen=True, slots=True)
class Profile:
    """A row of the table `profiles`."""

    profile_id: int
    position: int
    step: int | None
    role: str | None
    host: str | None
    is_capture: bool
    op_set_id: int | None
    node_stats: int
    start_ns: int | None
    span_us: float | None
    host_us: float | None
    kernel_us: float | None
    copy_us: float | None
    peak_bytes: int | None
    allocated_bytes: int | None
    tag: str | None
    phase: str | None
    period_us: float | None
    input_us: float | None
    compute_us: float | None
    transfer_us: float | None
    between_us: float | None
    traces: int | None
    tracing_us: float | None
    eager_ops: int | None
    eager_us: float | None
    input_stage: str | None
    input_stage_us: float | None


_KERAS_MARKERS = ("Profiled batch", "train")
_TIMED = f"""
    SELECT {", ".join(field.name for field in fields(Profile))} FROM profiles
    WHERE run_id = %s AND node_stats > 0 ORDER BY position
"""
_HAS_DEBUGGER_OPS = """
    SELECT FROM ops
    WHERE run_id = %s AND kind = 'profiled' AND op_type ~ '^Debug(Identity|NumericSummary)' LIMIT 1
"""


def timed_profiles(connection: Connection, run_id: int) -> list[Profile]:
    """Reads the profiles that have timings, in order of time."""
    return [Profile(*row) for row in connection.execute(_TIMED, [run_id])]


def step_times(steps: Sequence[Profile]) -> list[float]:
    """The periods of those steps that have one. If none has, the steps' own times."""
    periods = [step.period_us for step in steps if step.period_us is not None]
    return periods or [step.span_us for step in steps if step.span_us is not None]


def batches_in_step(steps: Sequence[Profile]) -> int:
    """Keras numbers its markers by batch, and with `steps_per_execution` each holds several."""
    marked = [step for step in steps if step.is_capture and step.tag in _KERAS_MARKERS]
    marked.sort(key=lambda step: (step.host or "", step.position))
    strides = [(b.step or 0) - (a.step or 0) for a, b in pairwise(marked) if a.period_us]
    return mode([stride for stride in strides if stride > 0] or [1])


def was_debugged(connection: Connection, run_id: int) -> bool:
    """Tells whether the debugger's ops, and so its delays, are in the run's timings."""
    return bool(connection.execute(_HAS_DEBUGGER_OPS, [run_id]).rowcount)
