"""What an ingest did."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from archive.ingest.naming import Renamed
from archive.ingest.problems import Problem


class Outcome(StrEnum):
    """What became of a run. For one that was met twice, the first of these counts."""

    NEW = "new"
    RESTORED = "restored"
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
        return self.outcome in (Outcome.NEW, Outcome.RESTORED, Outcome.EXTENDED)


@dataclass(frozen=True, slots=True)
class Unapplied:
    """A name or a tag that was asked for, and that the run did not get."""

    run: str
    # None for the name.
    key: str | None
    wanted: str
    kept: str


@dataclass(frozen=True, slots=True)
class Copy:
    """A log folder whose run was archived from another."""

    folder: str
    run: str


@dataclass(slots=True)
class FolderReport:
    """What an ingest found in one log folder, and what reading it did."""

    run_ids: set[int]
    has_deleted_run: bool
    # Only those that had to be looked into.
    runs: list[RunReport] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    awaited: dict[str, str] = field(default_factory=dict)
    renamed: list[Renamed] = field(default_factory=list)

    def after_merging(self, kept: Mapping[int, int]) -> "FolderReport":
        """The same report, with each merged run's id replaced by that of the run it went into."""
        runs = [replace(run, run_id=kept.get(run.run_id, run.run_id)) for run in self.runs]
        return replace(self, run_ids={kept.get(each, each) for each in self.run_ids}, runs=runs)


@dataclass(frozen=True)
class IngestReport:
    """What an ingest did, and what it left alone. `reporting.build_report` makes it."""

    runs: list[RunReport] = field(default_factory=list)
    # Trouble that no ingest had reported before.
    problems: list[Problem] = field(default_factory=list)
    # How much more trouble the view ingest_problems lists for these paths and their runs.
    known_problems: int = 0
    # Paths that must arrive before some input can be identified, each with the reason.
    awaited: dict[str, str] = field(default_factory=dict)
    # Log folders with files of a run that the user deleted.
    deleted: list[str] = field(default_factory=list)
    # Copied or moved runs, when they are first met.
    copies: list[Copy] = field(default_factory=list)
    # Folders with newly met input that somebody compressed, each with its kind.
    packed: dict[str, str] = field(default_factory=dict)
    # Newly met folders whose event files hold no data, or whose profile is not a capture.
    without_data: list[str] = field(default_factory=list)
    # Given paths that held nothing to ingest, each with the reason.
    barren_paths: dict[str, str] = field(default_factory=dict)
    # Earlier runs that gave up the name that was asked for.
    renamed: list[Renamed] = field(default_factory=list)
    unapplied: list[Unapplied] = field(default_factory=list)
    # Log folders that were read, and that the pattern for tags does not match.
    unmatched: list[str] = field(default_factory=list)

    @property
    def added(self) -> Counter[str]:
        return sum((Counter(run.added) for run in self.runs), Counter())

    @property
    def waiting(self) -> list[str]:
        return list(self.awaited)

    @property
    def outcomes(self) -> Counter[Outcome]:
        return Counter(run.outcome for run in self.runs)

    @property
    def not_found(self) -> list[str]:
        """A sentence for each path that held nothing."""
        return [f"Nothing to ingest at {path}: {why}." for path, why in self.barren_paths.items()]
