"""The report that comparing two runs gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from archive.analysis.compare.timing import TimeComparison
from archive.analysis.runs.references import Run
from archive.db.rows import Rows


class Part(StrEnum):
    CONTEXT = "context"
    SOURCE = "source"
    OPS = "ops"
    TENSORS = "tensors"
    TIME = "time"


@dataclass(frozen=True)
class Conclusion:
    """`is_finding` is false where nothing differs, and where nothing could be compared."""

    part: str
    text: str
    is_finding: bool


@dataclass(frozen=True)
class SourceDiff:
    """`lines` are a unified diff. A path is None in the run that lacks the file."""

    file: str | None
    baseline_file: str | None
    change: str
    lines: tuple[str, ...]


@dataclass(frozen=True)
class OpChanges:
    """Counts of ops, and the rows of compare_ops."""

    matched: int
    added: int
    removed: int
    changed: int
    changes: Rows


@dataclass(frozen=True)
class Coverage:
    """What a comparison of tensors looked at. `evidence` counts the outputs by their evidence."""

    outputs: int
    differing_outputs: int
    pairs: int
    first_step: int | None
    last_step: int | None
    evidence: Mapping[str, int]


@dataclass(frozen=True)
class TensorDifferences:
    """`compared` counts pairs of tensors, and `rows` are those of compare_tensors.

    `notes` say what the evidence is, and what it leaves open.
    """

    compared: int
    rows: Rows
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Comparison:
    """Findings come first among the conclusions. A part that was not asked for is None."""

    baseline: Run
    run: Run
    conclusions: tuple[Conclusion, ...]
    context: Rows | None = None
    source: tuple[SourceDiff, ...] | None = None
    ops: OpChanges | None = None
    tensors: TensorDifferences | None = None
    time: TimeComparison | None = None
