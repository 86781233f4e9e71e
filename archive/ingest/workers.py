"""What a worker does with log folders, be it a process of this machine or of a cluster."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryFile
from typing import Generic, Protocol, TypeVar

from archive.db.database import Connection, Database
from archive.ingest.folder import identify, ingest_folder
from archive.ingest.naming import START_TIME
from archive.ingest.options import IngestOptions
from archive.ingest.plan import LogFolder, Plan
from archive.ingest.progress import Progress
from archive.ingest.report import FolderReport
from archive.ingest.session import Session

T = TypeVar("T")

_START_TIMES = re.compile(f"({START_TIME.pattern.removesuffix('$')})+$")


@dataclass(frozen=True, slots=True)
class Job:
    """A log folder, with the options that hold for it alone."""

    folder: LogFolder
    options: IngestOptions

    def perform(self, connection: Connection, progress: Progress) -> FolderReport:
        return ingest_folder(connection, self.folder, self.options, progress)

    def survey(self, connection: Connection, progress: Progress) -> set[bytes]:
        """Finds the identities of the files that performing it would read."""
        with TemporaryFile() as spool:
            plan = identify(Plan(connection, self.folder, self.options, spool))
        return {item.identity for item in plan.found}


# A result for each job of a task, and whether a step was retried.
Results = tuple[list[T], bool]


@dataclass(frozen=True)
class Task(Generic[T]):
    """One step for each of some jobs, in order. It can be pickled, and is safe to repeat."""

    step: Callable[..., T]
    jobs: Sequence[Job]

    def run(self, database: Database, progress: Progress) -> Results[T]:
        with closing(Session(database, self.jobs[0].options.retries, progress)) as session:
            steps = (partial(self.step, job, progress=progress) for job in self.jobs)
            return list(map(session.attempt, steps)), session.has_retried


class Workers(Protocol):
    # Whether a task may have been started more than once.
    has_retried: bool

    def perform(self, tasks: Sequence[Task[T]]) -> Iterator[tuple[int, Results[T]]]:
        """Yields each task's position and results as it ends."""

    def close(self) -> None: ...


def spread(workers: Workers, jobs: Sequence[Job]) -> Iterator[tuple[Job, FolderReport]]:
    """Has the workers do the jobs, and yields each as it ends.

    Folders that hold copies of one run, or want one name, go to one worker and in order. So the
    names are those that a single process would give, whoever finishes first.
    """
    groups = [list(jobs)]
    if len(jobs) > 1:
        surveyed = sorted(workers.perform([Task(Job.survey, [job]) for job in jobs]))
        groups = _group(jobs, [claims for _, ([claims], _) in surveyed])
    groups.sort(key=lambda group: -sum(job.folder.changed_bytes for job in group))
    for position, (reports, has_retried) in workers.perform([Task(Job.perform, g) for g in groups]):
        workers.has_retried |= has_retried
        yield from zip(groups[position], reports, strict=True)


def _group(jobs: Sequence[Job], claims: Sequence[set[bytes]]) -> list[list[Job]]:
    leaders = list(range(len(jobs)))

    def leader_of(position: int) -> int:
        while leaders[position] != position:
            position = leaders[position]
        return position

    first_to_claim: dict[bytes, int] = {}
    for position, (job, identities) in enumerate(zip(jobs, claims, strict=True)):
        for key in (*identities, _START_TIMES.sub("", job.folder.run_name).encode()):
            leaders[leader_of(position)] = leader_of(first_to_claim.setdefault(key, position))
    groups = defaultdict(list)
    for position, job in enumerate(jobs):
        groups[leader_of(position)].append(job)
    return list(groups.values())
