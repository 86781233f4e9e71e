"""What each listed file is to the archive, as the table seen_files remembers it between scans."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass
from enum import Enum, auto

from psycopg import sql

from archive.db.copy import unnest
from archive.db.database import Connection
from archive.db.ids import content_digest
from archive.db.tables.runs import seen_files
from archive.files.listing import InputFile

_RECALL = """
    SELECT path_digest, stamp, is_settled,
        pruned_at IS NOT NULL OR run_id IN (SELECT run_id FROM problems),
        kind, run_id, searched_bytes, zero_ranges
    FROM seen_files LEFT JOIN runs USING (run_id)
    WHERE path_digest = ANY(%b)
"""

_COLUMNS = ("path_digest", "stamp", "kind", "run_id", "searched_bytes", "zero_ranges")
_REMEMBER = f"""
    INSERT INTO seen_files ({", ".join(_COLUMNS)}) SELECT * FROM {{}}
    ON CONFLICT (path_digest) DO UPDATE SET (stamp, kind, run_id, searched_bytes, zero_ranges) = (
        excluded.stamp, excluded.kind, excluded.run_id,
        excluded.searched_bytes, excluded.zero_ranges
    )
"""


class FileState(Enum):
    # It must be read: it is new or has changed, or its run is to be read again.
    CHANGED = auto()
    # In the other states, the file is as the last scan left it.
    ARCHIVED = auto()
    # It belongs to a run that the user deleted.
    DELETED = auto()
    # Its importer found nothing in it to archive.
    NO_DATA = auto()
    # No importer recognises it.
    FOREIGN = auto()


@dataclass(frozen=True, slots=True)
class Hints:
    """What an importer notes of a file for its next look at it."""

    # For a file without data: how much of it was searched.
    searched_bytes: int | None = None
    # Stretches of zeros, which a copy in progress may yet fill in.
    zero_ranges: bytes | None = None


@dataclass(frozen=True, slots=True)
class ScannedFile:
    file: InputFile
    state: FileState = FileState.CHANGED
    # The `kind` of its importer.
    kind: str | None = None
    # Set if it is ARCHIVED.
    run_id: int | None = None
    hints: Hints = Hints()

    @property
    def has_changed(self) -> bool:
        return self.state is FileState.CHANGED

    @property
    def folder(self) -> str:
        return self.file.path.rpartition("/")[0] or "/"

    def as_changed(self, kind: str | None) -> "ScannedFile":
        """The same file, to be read by the importer of this kind."""
        return ScannedFile(self.file, kind=kind, hints=self.hints)


def recall(
    connection: Connection, files: Iterable[InputFile], restore: bool = False
) -> dict[InputFile, ScannedFile]:
    """Looks up the state of each file. With `restore`, those of incomplete runs are CHANGED."""
    scanned = {file: ScannedFile(file) for file in files}
    by_digest = {content_digest(file.path): file for file in scanned}
    rows = connection.execute(_RECALL, [list(by_digest)], binary=True)
    for digest, stamp, is_analysed, is_incomplete, kind, run_id, *noted in rows:
        file, hints = by_digest[digest], Hints(*noted)
        may_return = restore and kind is not None and (run_id is None or is_incomplete)
        if stamp != file.stamp or is_analysed is False or may_return:
            state, run_id = FileState.CHANGED, None
        elif kind is None:
            state = FileState.FOREIGN
        elif run_id is not None:
            state = FileState.ARCHIVED
        else:
            state = FileState.DELETED if hints.searched_bytes is None else FileState.NO_DATA
        scanned[file] = ScannedFile(file, state, kind, run_id, hints)
    return scanned


def remember(
    connection: Connection, files: Iterable[ScannedFile], run_id: int | None = None
) -> None:
    """Lets later scans pass over these files for as long as they stay as they are."""
    rows = sorted(
        (content_digest(each.file.path), each.file.stamp, each.kind, run_id, *astuple(each.hints))
        for each in files
    )
    if rows:
        given, values = unnest(seen_files, _COLUMNS, rows)
        connection.execute(sql.SQL(_REMEMBER).format(given), values)
