"""A log folder, and what is to be done for it once each of its files has found its run."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Any, Generic, TypeVar

from archive.db.database import Connection
from archive.db.ids import content_id
from archive.formats.text import storable
from archive.ingest.naming import Renamed
from archive.ingest.options import IngestOptions
from archive.ingest.parts import DELETED, Part, look_up, related_parts
from archive.ingest.problems import FailedFiles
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

    def place(self, part: Part, scanned: ScannedFile) -> Part:
        """The part, as lying where this file does."""
        return part.at(storable(self.path), storable(scanned.file.path))


@dataclass(frozen=True, slots=True)
class EarlierSelf:
    """What a file was archived as while the part that identifies it was damaged or unfinished."""

    identity: bytes
    # For a file that is known by a hash of all of it, the row of files that goes with it.
    file_id: int | None = None


@dataclass(frozen=True, slots=True)
class Input(Generic[Content]):
    """A file that has been identified."""

    scanned: ScannedFile
    part: Part
    content: Content
    # If it has one, only an emptied run may load it.
    replaces: EarlierSelf | None = None

    @property
    def path(self) -> str:
        return self.scanned.file.path

    @property
    def identity(self) -> bytes:
        """A hash of content, by which the file is known wherever it is moved or copied."""
        return self.part.identity

    @property
    def split(self) -> str | None:
        return self.part.split

    @property
    def key(self) -> FileKey:
        return FileKey(file_id_of(self.identity), str(self.scanned.kind))


def file_id_of(identity: bytes) -> int:
    return content_id("file", identity)


@dataclass
class Plan:
    """What the importers find in one log folder, and then the run of each file."""

    connection: Connection
    folder: LogFolder
    options: IngestOptions
    # Room for content that is slow to parse, and too large to keep in memory until it is loaded.
    spool: IO[bytes]
    found: list[Input[Any]] = field(default_factory=list)
    # Archived parts whose facts have changed, though their files have not.
    revised: list[Part] = field(default_factory=list)
    # The same inputs as `found` by run, in the order of loading.
    inputs: dict[int, list[Input[Any]]] = field(default_factory=lambda: defaultdict(list))
    # Files that add nothing, and need not be opened again until they change.
    passed_over: list[ScannedFile] = field(default_factory=list)
    failed: FailedFiles = field(default_factory=FailedFiles)
    # By path, the little that is known of failed files. The run most like one may not be whole.
    unidentified: dict[str, Part] = field(default_factory=dict)
    # Paths that must arrive before some file can be identified, each with a phrase that says why.
    awaited: dict[str, str] = field(default_factory=dict)
    # When each run started that has files here, but too few to be archived. In Unix seconds.
    unfinished_starts: list[float] = field(default_factory=list)
    renamed: list[Renamed] = field(default_factory=list)

    @cached_property
    def stored(self) -> list[Part]:
        """The parts that the archive had of this folder when the plan began."""
        return list(self.read_parts().values())

    def read_parts(self, identities: Collection[bytes] = ()) -> dict[bytes, Part]:
        files = (*self.folder.files, *self.folder.archived_siblings)
        run_ids = {each.run_id for each in files if each.run_id}
        return related_parts(self.connection, storable(self.folder.path), identities, run_ids)

    def stored_at(self, scanned: ScannedFile) -> list[Part]:
        """The archived parts that were read at this file's path, the latest first."""
        return self._stored_by_path.get(storable(scanned.file.path), [])

    @cached_property
    def _stored_by_path(self) -> dict[str, list[Part]]:
        by_path = defaultdict(list)
        for each in sorted(self.stored, key=lambda part: -(part.run_id or DELETED)):
            if each.run_id:
                by_path[each.full_path].append(each)
        return by_path

    def look_up(self, identities: Collection[bytes]) -> dict[bytes, int]:
        """The run of each identity that has one, or DELETED unless such runs are to come back."""
        known = look_up(self.connection, identities)
        return {key: run for key, run in known.items() if run or not self.options.restore}
