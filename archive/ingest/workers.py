"""What a worker does with log folders, be it a process of this machine or of a cluster."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryFile
from typing import Protocol, TypeVar

from archive.db.database import Connection, Database
from archive.ingest.folder import identify, ingest_folder
from archive.ingest.options import IngestOptions
from archive.ingest.plan import LogFolder
from archive.ingest.progress import Progress
from archive.ingest.registry import DELETED, Claim, Registry
from archive.ingest.renaming import START_TIME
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


# Work that can be pickled, and is safe to repeat.
Task = Callable[[Database, Progress], T]


class Workers(Protocol):
    # Whether a task may have been started more than once.
    has_retried: bool

    def perform(
        self, tasks: Sequence[Task[T]], folders: Sequence[Sequence[LogFolder]]
    ) -> Iterator[tuple[int, T]]:
        """Each task's position and result as it ends. `folders` has those that each one reads."""


def spread(workers: Workers, jobs: Sequence[Job]) -> Iterator[tuple[Job, FolderReport]]:
    """Has the workers do the jobs, and yields each as it ends.

    Folders that hold copies of one run, or want one name, go to one worker and in order. So the
    names are those that a single process would give, whoever finishes first.
    """
    claims: dict[int, set[bytes]] = {0: set()}
    if len(jobs) > 1:
        surveys = [partial(_survey_folder, job) for job in jobs]
        claims = dict(workers.perform(surveys, [[job.folder] for job in jobs]))
    groups = _group(jobs, [claims[position] for position in range(len(jobs))])
    groups.sort(key=lambda group: -sum(job.folder.changed_bytes for job in group))
    tasks = [partial(_ingest_folders, group) for group in groups]
    folders = [[job.folder for job in group] for group in groups]
    for position, (reports, has_retried) in workers.perform(tasks, folders):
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


def _ingest_folders(
    jobs: Sequence[Job], database: Database, progress: Progress
) -> tuple[list[FolderReport], bool]:
    with Session(database, jobs[0].options.retries, progress) as session:
        reports = [session.attempt(partial(job.perform, progress=progress)) for job in jobs]
        return reports, session.has_retried


def _survey_folder(job: Job, database: Database, progress: Progress) -> set[bytes]:
    with Session(database, job.options.retries, progress) as session:
        return session.attempt(partial(_identities, job))


def _identities(job: Job, connection: Connection) -> set[bytes]:
    """All that ingesting the folder would claim. It writes nothing."""
    registry = _DryRunRegistry(connection)
    with TemporaryFile() as spool:
        identify(connection, job.folder, job.options, registry, spool)
    return registry.identities


class _DryRunRegistry(Registry):
    """Notes what is claimed, and creates no run."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, "", {}, restore=False)
        self.identities: set[bytes] = set()

    def claim(self, claim: Claim) -> list[int]:
        self.identities.update(claim.identities)
        return [DELETED] * len(claim.identities)
