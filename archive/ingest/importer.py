"""What is to be done for one log folder, once each input has found its run."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from archive.ingest.problems import FILE_FAILURES, Problem, from_failure
from archive.ingest.scan import Found
from archive.ingest.writer import RunWriter


@dataclass(frozen=True, slots=True)
class Superseded:
    """What a file was known by while the part that identifies it was damaged."""

    identity: bytes
    # For a whole message, the row of files that goes with it.
    file_id: int | None = None


@dataclass(frozen=True, slots=True)
class Task:
    """Work on one run. If it fails, the failure is put down to the first of its files."""

    files: tuple[Found, ...]
    perform: Callable[[RunWriter], None]
    # Whether one of the files holds records that the run lacks. Asked when the run is pruned.
    has_outgrown: Callable[[RunWriter, Found], bool] = lambda writer, found: False
    # If set, the task may only be performed on the emptied run, or it would add records twice.
    supersedes: Superseded | None = None


@dataclass
class Plan:
    tasks: dict[int, list[Task]] = field(default_factory=lambda: defaultdict(list))
    # Each dump's start in Unix seconds, with its run, for the profiles that may join it.
    dump_starts: list[tuple[float, int]] = field(default_factory=list)
    # Files that add nothing, and need not be opened again until they change.
    idle: list[Found] = field(default_factory=list)
    # By path, with the run that they most likely belong to.
    problems: dict[str, tuple[int | None, list[Problem]]] = field(default_factory=dict)
    waiting: list[str] = field(default_factory=list)
    # By run, those that some of its file sets got while their metadata was damaged.
    provisional_runs: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    # Whether a dump is still being copied, so that it is not known yet which run a profile joins.
    awaits_dump: bool = False

    def dump_before(self, recorded_at: float | None) -> int | None:
        """The run of the last dump that had started by then; without a time, of the first."""
        starts = sorted(self.dump_starts)
        if recorded_at is None:
            return starts[0][1] if starts else None
        return next((run_id for at, run_id in reversed(starts) if at <= recorded_at), None)

    @contextmanager
    def trying(self, found: Found, run_id: int | None = None) -> Iterator[None]:
        """Turns a failure that is the file's fault into a problem, so that the others go on."""
        try:
            yield
        except FileNotFoundError:
            self.problems[found.file.path] = (run_id, [])
        except FILE_FAILURES as error:
            self.problems[found.file.path] = (run_id, [from_failure(found.file.path, error)])
