"""A thing that is wrong with a training, in the model's own terms."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import NamedTuple, TypedDict, cast


class Severity(StrEnum):
    FAULT = auto()
    WARNING = auto()
    NOTE = auto()


class Kind(StrEnum):
    """In the order in which one explains another: dead units get no gradient, and so no update."""

    BAD_INPUT = auto()
    DIVERGED = auto()
    BAD_OP = auto()
    SKIPPED_UPDATES = auto()
    CRASHED = auto()
    DEAD_UNITS = auto()
    SATURATED = auto()
    NO_GRADIENT = auto()
    DOUBLE_SOFTMAX = auto()
    NO_UPDATES = auto()
    VANISHING_GRADIENTS = auto()
    FROZEN = auto()


class Moment(NamedTuple):
    """When in a training something happened, counting from 0. What is not known is None."""

    phase: str | None = None
    epoch: int | None = None
    batch: int | None = None
    step: int | None = None


class Code(NamedTuple):
    """A line of the user's program."""

    file: str | None = None
    line: int | None = None
    code: str | None = None


class Whereabouts(TypedDict):
    phase: str | None
    epoch: int | None
    batch: int | None
    step: int | None
    file: str | None
    line: int | None
    code: str | None


def at(moment: Moment, code: Code) -> Whereabouts:
    """The fields of a Finding that say when it was, and on which line."""
    return cast(Whereabouts, moment._asdict() | code._asdict())


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A row of the SQL function findings, whose columns are described there."""

    kind: Kind
    summary: str
    function: str | None = None
    phase: str | None = None
    epoch: int | None = None
    batch: int | None = None
    step: int | None = None
    layer: str | None = None
    input_name: str | None = None
    file: str | None = None
    line: int | None = None
    code: str | None = None
    losses: str | None = None
    evidence: Sequence[str] = ()
    advice: str | None = None
    learning_rate: float | None = None
    origin_id: int | None = None
    faint_share: float | None = None
    # These depend on the baseline, and are not stored.
    is_new: bool | None = None
    baseline_note: str | None = None

    @property
    def severity(self) -> Severity:
        order = list(Kind).index
        if order(self.kind) <= order(Kind.CRASHED):
            return Severity.FAULT
        return Severity.NOTE if self.kind is Kind.FROZEN else Severity.WARNING
