"""What `Archive.check` gives."""

from dataclasses import dataclass
from enum import StrEnum

from archive.analysis.faults.finding import Finding
from archive.db.rows import Rows
from archive.errors import ExitCode


class Part(StrEnum):
    HEALTH = "health"
    STEP = "step"
    OPS = "ops"
    MEMORY = "memory"
    METRICS = "metrics"
    LEARNING = "learning"


class Outcome(StrEnum):
    """How a finding, or a whole part, came out."""

    PASS = "pass"
    FAIL = "fail"
    ACCEPTED = "accepted"
    NOT_JUDGED = "not_judged"


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    TOO_LITTLE_EVIDENCE = "too_little_evidence"

    @property
    def exit_code(self) -> ExitCode:
        return {
            Verdict.PASS: ExitCode.DONE,
            Verdict.FAIL: ExitCode.FINDING,
            Verdict.TOO_LITTLE_EVIDENCE: ExitCode.TOO_LITTLE_EVIDENCE,
        }[self]


@dataclass(frozen=True)
class CheckResult:
    """The verdict, with the rows of check_run as its `findings`.

    `baselines` has the latest run first. Each finding's `level_runs` are those of them that its
    figure was set against.
    """

    run: str
    baselines: tuple[str, ...]
    verdict: Verdict
    findings: Rows
    # The first row of the SQL function findings, unless that is a note on what was so before.
    lead: Finding | None = None

    @property
    def outcomes(self) -> dict[str, str]:
        """For each part that was looked at: fail, pass or not_judged."""
        return {row["part"]: row["part_outcome"] for row in self.findings}
