"""The report that comparing two runs gives."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

from archive.db.rows import Rows

if TYPE_CHECKING:  # It imports psycopg, which --help does without.
    from archive.analysis.runs.references import Run


class Part(StrEnum):
    CONTEXT = "context"
    SOURCE = "source"
    OPS = "ops"
    TENSORS = "tensors"
    TIME = "time"
    METRICS = "metrics"
    LAYERS = "layers"


class Verdict(StrEnum):
    """Those of the verdicts on time, memory and metrics that Python reads. SQL gives them all."""

    SLOWER = "slower"
    FASTER = "faster"
    GROWN = "grown"
    SHRUNK = "shrunk"
    BETTER = "better"
    WORSE = "worse"
    CHANGED = "changed"
    UNCHANGED = "unchanged"
    TOO_FEW_SAMPLES = "too_few_samples"
    UNKNOWN = "unknown"


TIME_CHANGES = (Verdict.SLOWER, Verdict.FASTER)
MEMORY_CHANGES = (Verdict.GROWN, Verdict.SHRUNK)


class FileChange(StrEnum):
    ADDED = "added"
    REMOVED = "removed"
    CHANGED = "changed"


@dataclass(frozen=True)
class Conclusion:
    """A part in a few sentences. It is no finding if nothing differs or nothing was compared."""

    part: Part
    text: str
    is_finding: bool


@dataclass(frozen=True)
class SourceDiff:
    """A changed file, with its unified diff. A path is None in the run that lacks the file."""

    file: str | None
    baseline_file: str | None
    change: FileChange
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
class TensorDifferences:
    """The rows of compare_tensors, and how many pairs of tensors were `compared`.

    `notes` say what the evidence is, and what it leaves open.
    """

    compared: int
    rows: Rows
    notes: tuple[str, ...]


@dataclass(frozen=True)
class TimeComparison:
    """The rows of compare_runs, compare_timings and slowdown_causes, and their gist.

    `causes` is empty unless the step is slower or faster.
    """

    conclusion: str
    is_finding: bool
    figures: Rows
    ops: Rows
    causes: Rows


@dataclass(frozen=True)
class Comparison:
    """The conclusions, findings first, and each part's evidence; None if it was not asked for."""

    baseline: "Run"
    run: "Run"
    conclusions: tuple[Conclusion, ...]
    context: Rows | None = None
    source: tuple[SourceDiff, ...] | None = None
    ops: OpChanges | None = None
    tensors: TensorDifferences | None = None
    time: TimeComparison | None = None
    metrics: Rows | None = None
    layers: Rows | None = None

    def to_rows(self) -> Rows:
        """The rows of the only part or, where there are several, a row for each conclusion."""
        if len(self.conclusions) > 1:
            names = (self.baseline.name, self.run.name)
            return Rows(
                ("baseline", "run", "part", "is_finding", "conclusion"),
                [(*names, str(each.part), each.is_finding, each.text) for each in self.conclusions],
            )
        # The conclusion is a notice, since no rows can mean that nothing could be compared.
        notices = [self.conclusions[0].text, *(self.tensors.notes if self.tensors else ())]
        return self._rows_of_only_part().with_notices(*dict.fromkeys(notices))

    def _rows_of_only_part(self) -> Rows:
        if self.tensors:
            return self.tensors.rows
        if self.time:
            return self.time.ops
        if self.ops:
            return self.ops.changes
        if self.metrics is not None:
            return self.metrics
        if self.layers is not None:
            return self.layers
        if self.context is not None:
            return self.context
        return Rows(
            ("file", "baseline_file", "change", "diff"),
            [(d.file, d.baseline_file, d.change, "\n".join(d.lines)) for d in self.source or ()],
        )
