"""A log folder, and what is to be done for it once each of its files has found its run."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import IO, Any, Generic, TypeVar

from archive.db.database import Connection
from archive.db.ids import content_id
from archive.ingest.naming import Renamed
from archive.ingest.options import IngestOptions
from archive.ingest.problems import FailedFiles
from archive.ingest.registry import Registry
from archive.ingest.report import FolderReport
from archive.ingest.seen_files import FileState, ScannedFile
from archive.ingest.writer import FileKey

Content = TypeVar("Content")


@dataclass(frozen=True, slots=True)
class LogFolder:
    """The files that can belong to one another's runs: the unit of work of an ingest."""

    path: str
    # Empty for a whole run that keeps the name it brings.
    run_name: str
    files: tuple[ScannedFile, ...]
    # Unchanged files beside one that the user named alone. A new file may join their run.
    archived_siblings: tuple[ScannedFile, ...] = ()
    tag_files: tuple[ScannedFile, ...] = ()
    # As `Importer.is_whole_run`.
    is_whole_run: bool = False

    @property
    def has_changed(self) -> bool:
        return any(each.has_changed for each in self.files)

    @property
    def changed_bytes(self) -> int:
        return sum(each.file.size for each in self.files if each.has_changed)

    @property
    def archived_run_ids(self) -> set[int]:
        """The runs of the files that need no reading."""
        return {each.run_id for each in self.files if each.run_id}

    def unread_report(self) -> FolderReport:
        has_deleted_run = any(each.state is FileState.DELETED for each in self.files)
        return FolderReport(self.archived_run_ids, has_deleted_run)


@dataclass(frozen=True, slots=True)
class Provisional:
    """The run and identity that a file got while the part that identifies it was damaged."""

    run_id: int
    identity: bytes
    # For a file that is known by a hash of all of it, the row of files that goes with it.
    file_id: int | None = None


@dataclass(frozen=True)
class Input(Generic[Content]):
    """A file that has found its run."""

    scanned: ScannedFile
    run_id: int
    # A hash of content, by which the file is known wherever it is moved or copied.
    identity: bytes
    content: Content
    provisional: Provisional | None = None

    @property
    def path(self) -> str:
        return self.scanned.file.path

    @property
    def key(self) -> FileKey:
        return FileKey(file_id_of(self.identity), str(self.scanned.kind))

    @property
    def replaces(self) -> Provisional | None:
        """Its earlier self in the same run. If it has one, only an emptied run may load it."""
        earlier = self.provisional
        return earlier if earlier and earlier.run_id == self.run_id else None


def file_id_of(identity: bytes) -> int:
    return content_id("file", identity)


@dataclass(frozen=True, order=True)
class HostRun:
    """A run that the log folder's other inputs join, if they were recorded after it started."""

    started_at: float
    run_id: int


@dataclass
class Plan:
    """What the importers share while they identify the files of one log folder."""

    connection: Connection
    folder: LogFolder
    options: IngestOptions
    registry: Registry
    # Room for content that is slow to parse, and too large to keep in memory until it is loaded.
    spool: IO[bytes]
    # By run, in the order of loading.
    inputs: dict[int, list[Input[Any]]] = field(default_factory=lambda: defaultdict(list))
    hosts: list[HostRun] = field(default_factory=list)
    # Whether a host is still being copied, so that it is not known yet which run the others join.
    awaits_host: bool = False
    # Files that add nothing, and need not be opened again until they change.
    passed_over: list[ScannedFile] = field(default_factory=list)
    failed: FailedFiles = field(default_factory=FailedFiles)
    # Paths that must arrive before some file can be identified, each with a phrase that says why.
    awaited: dict[str, str] = field(default_factory=dict)
    # When each run started that has files here, but too few to be archived. In Unix seconds.
    unfinished_starts: list[float] = field(default_factory=list)
    renamed: list[Renamed] = field(default_factory=list)

    def host_at(self, recorded_at: float | None) -> int | None:
        """The last host run that had started by then; without a time, the first."""
        if recorded_at is None:
            return min(self.hosts).run_id if self.hosts else None
        started = [each for each in self.hosts if each.started_at <= recorded_at]
        return max(started).run_id if started else None
