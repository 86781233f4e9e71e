"""What `Archive.why` returns."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from archive.analysis.faults.finding import Finding
from archive.analysis.faults.losses import LoggedHealth
from archive.analysis.runs.references import Run


class Verdict(StrEnum):
    """What `why` concludes of a run. An origin is one of the first two."""

    FAULT = "fault"
    HARMLESS = "harmless"
    CRASHED = "crashed"
    FINITE = "finite"
    UNKNOWN = "unknown"


class Cause(StrEnum):
    """Why the search for an origin stopped where it did."""

    COMPUTED = "computed"
    CONSTANT = "constant"
    ARGUMENT = "argument"
    INNER_ARGUMENT = "inner_argument"
    VARIABLE = "variable"
    DATA = "data"
    UNTRACED = "untraced"
    LOST = "lost"

    @property
    def is_certain(self) -> bool:
        """Whether the value began here. Otherwise this is only the earliest that was seen."""
        return self in (Cause.COMPUTED, Cause.CONSTANT)


class Effect(StrEnum):
    """Where an origin's value ended, the gravest first. It is the column `fate`."""

    VARIABLE = "variable"
    CHECK = "check"
    RESULT = "result"
    UNFINISHED = "unfinished"
    STORED = "stored"
    SKIPPED = "skipped"
    ABSORBED = "absorbed"


@dataclass(frozen=True)
class Reading:
    """One tensor's health, as in the view origin_evidence. What was not recorded is None."""

    role: Literal["output", "input"]
    position: int
    tensor: str
    steps_before: int
    step: int | None
    is_nonfinite: bool | None
    element_count: int | None
    nan_count: int | None
    pos_inf_count: int | None
    neg_inf_count: int | None
    zero_count: int | None
    negative_count: int | None
    minimum: float | None
    maximum: float | None
    op_id: int | None


@dataclass(frozen=True)
class Hop:
    """One op on the way from an origin, as in the view origin_spread."""

    position: int
    graph: str
    op_name: str
    op_type: str | None
    kinds: list[str] | None
    file: str | None
    line: int | None
    code: str | None
    op_id: int


@dataclass(frozen=True)
class Origin:
    """A row of nonfinite_origins, whose columns are described there, with its evidence."""

    rank: int
    verdict: Verdict
    is_certain: bool
    in_baseline: bool | None
    step: int | None
    op_name: str
    op_type: str | None
    file: str | None
    line: int | None
    code: str | None
    reason: str
    graph: str
    device: str | None
    op_id: int
    op_key: str | None
    slot: int | None
    kinds: list[str] | None
    nan_count: int | None
    pos_inf_count: int | None
    neg_inf_count: int | None
    element_count: int | None
    dtype: str | None
    function: str | None
    cause: Cause
    fate: Effect
    baseline_verdict: str | None
    is_new_fault: bool | None
    first_step: int | None
    last_step: int | None
    occurrences: int
    tensors_reached: int | None
    variables_reached: int
    forward_op_name: str | None
    forward_file: str | None
    forward_line: int | None
    forward_code: str | None
    seq: int | None
    origin_id: int
    phase: str | None
    epoch: int | None
    batch: int | None
    layer: str | None
    inputs: tuple[Reading, ...]
    spread: tuple[Hop, ...]
    # The output and the inputs, step by step up to the origin's own.
    lead_up: tuple[Reading, ...]


@dataclass(frozen=True)
class Crash:
    """A crashed run's row of the view run_endings, whose columns are described there."""

    detail: str
    exit_code: int | None
    signal: str | None
    exception_type: str | None
    message: str | None
    thread: str | None
    file: str | None
    line: int | None
    function: str | None
    code: str | None
    traceback: str | None


@dataclass(frozen=True)
class Diagnosis:
    """The verdict on a run, and the origins that it rests on."""

    run: Run
    baseline: Run | None
    verdict: Verdict
    # The likeliest cause first. A limit applies to faults and to harmless ones separately.
    origins: tuple[Origin, ...]
    fault_count: int
    harmless_count: int
    # Why a fault could have gone unrecorded, each with the setting that would capture it.
    blind_spots: tuple[str, ...]
    nonfinite_tensors: int
    device_count: int
    # Set if the program crashed, also where the verdict is a fault.
    crash: Crash | None = None
    # A loss that held inf or NaN makes the verdict a fault, even without an origin.
    logged: LoggedHealth = field(default_factory=LoggedHealth)
    # What is wrong in the model's own terms, the likeliest cause first.
    findings: tuple[Finding, ...] = ()

    @property
    def faults(self) -> tuple[Origin, ...]:
        return tuple(each for each in self.origins if each.verdict is Verdict.FAULT)

    @property
    def harmless(self) -> tuple[Origin, ...]:
        return tuple(each for each in self.origins if each.verdict is Verdict.HARMLESS)
