"""What an ingest did."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from archive.ingest.problems import Problem


class Outcome(StrEnum):
    NEW = "new"
    EXTENDED = "extended"
    UNCHANGED = "unchanged"
    PRUNED = "pruned"


@dataclass(frozen=True, slots=True)
class RunReport:
    run_id: int
    run: str
    outcome: Outcome
    # Records by the columns of run_totals.
    added: Mapping[str, int] = field(default_factory=dict)

    @property
    def has_changed(self) -> bool:
        return self.outcome in (Outcome.NEW, Outcome.EXTENDED)


@dataclass
class IngestReport:
    runs: list[RunReport] = field(default_factory=list)
    # Trouble that was met for the first time. Known trouble is in the view ingest_problems.
    problems: list[Problem] = field(default_factory=list)
    # Metadata files that are missing or unfinished, without which a dump cannot be identified.
    waiting: list[str] = field(default_factory=list)
    # Log folders with files of a run that the user deleted.
    deleted: list[str] = field(default_factory=list)
    # Given paths that held nothing to ingest.
    barren_paths: list[str] = field(default_factory=list)

    @property
    def added(self) -> Counter[str]:
        return sum((Counter(run.added) for run in self.runs), Counter())

    def include(self, other: "IngestReport") -> None:
        """A run that was met twice, as an original and as its copy, is reported once."""
        by_id = {run.run_id: run for run in self.runs}
        for run in other.runs:
            earlier = by_id.get(run.run_id, run)
            if earlier is not run:
                outcome = min(earlier.outcome, run.outcome, key=list(Outcome).index)
                added = Counter(earlier.added) + Counter(run.added)
                earlier = RunReport(run.run_id, run.run, outcome, added)
            by_id[run.run_id] = earlier
        self.runs = list(by_id.values())
        self.problems += other.problems
        self.waiting += other.waiting
        self.deleted += other.deleted
