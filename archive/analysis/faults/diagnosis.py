"""What `Archive.why` returns."""

from dataclasses import dataclass
from typing import Literal

from archive.analysis.runs.references import Run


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
    verdict: Literal["fault", "harmless"]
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
    cause: str
    fate: str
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
    run: Run
    baseline: Run | None
    verdict: Literal["fault", "crashed", "harmless", "finite", "unknown"]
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

    @property
    def faults(self) -> tuple[Origin, ...]:
        return tuple(each for each in self.origins if each.verdict == "fault")

    @property
    def harmless(self) -> tuple[Origin, ...]:
        return tuple(each for each in self.origins if each.verdict == "harmless")
