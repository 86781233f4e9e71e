"""Records trouble with the input, each piece once, and ends it when it is over."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import psycopg
from psycopg import sql

from archive.db.copy import unnest
from archive.db.database import Connection
from archive.db.ids import content_digest, content_id
from archive.db.tables.runs import problems as problems_table
from archive.files.listing import Folder, Unlisted
from archive.files.temporary_names import final_names, is_temporary
from archive.formats.errors import FormatError, LimitError, UnfinishedError
from archive.formats.limits import MAX_RECORD_BYTES
from archive.formats.text import storable
from archive.formats.tfrecord.framing import Damage, DamageKind

# Failures that are one file's fault, and so must not stop the others.
FILE_FAILURES = (OSError, FormatError, psycopg.DataError, psycopg.errors.ProgramLimitExceeded)

_COLUMNS = "problem_id, run_id, source_id, byte_offset, kind, lost_bytes, file, detail"
_STORE = f"""
    WITH found AS (SELECT * FROM {{}}),
    known AS (
        UPDATE problems AS p SET (run_id, detail, lost_bytes) = (f.run_id, f.detail, f.lost_bytes)
        FROM found AS f WHERE p.problem_id = f.problem_id
    )
    INSERT INTO problems ({_COLUMNS}) TABLE found ON CONFLICT DO NOTHING RETURNING problem_id
"""


@dataclass(frozen=True, slots=True)
class Problem:
    file: str
    byte_offset: int | None
    kind: str
    detail: str
    # Of a damaged stretch that records follow, unless it is a single record.
    lost_bytes: int | None = None


@dataclass(slots=True)
class _Failure:
    # The run that the file most likely belongs to.
    run_id: int | None
    problems: Sequence[Problem]
    source_id: int


class FailedFiles:
    """The files of a log folder that could not be read whole. The next scan tries them again."""

    def __init__(self) -> None:
        self._by_path: dict[str, _Failure] = {}

    def __contains__(self, path: str) -> bool:
        return path in self._by_path

    @property
    def problems(self) -> list[Problem]:
        return [problem for each in self._by_path.values() for problem in each.problems]

    def add(
        self,
        path: str,
        run_id: int | None,
        problems: Sequence[Problem],
        source_id: int | None = None,
    ) -> None:
        """Makes `problems` all that is wrong with the path."""
        self._by_path[path] = _Failure(run_id, problems, source_id or path_source(path))

    def assign(self, path: str, run_id: int | None) -> None:
        """Puts the file's failure down to a run."""
        self._by_path[path].run_id = run_id

    @contextmanager
    def trying(self, path: str, *others: str, run_id: int | None = None) -> Iterator[None]:
        """Turns a failure that is the file's fault into a problem, so that the rest go on.

        The `others` are read with it, and fail with it.
        """
        try:
            yield
        except FILE_FAILURES as error:
            is_gone = isinstance(error, FileNotFoundError)
            self.add(path, run_id, [] if is_gone else [from_failure(path, error)])
            for other in others:
                if other not in self:
                    self.add(other, run_id, [])

    def record(self, connection: Connection) -> list[Problem]:
        """Stores the problems, and returns the new ones."""
        return [
            problem
            for each in self._by_path.values()
            for problem in record_problems(connection, each.run_id, each.source_id, each.problems)
        ]


def path_source(path: str) -> int:
    """What a problem is filed under when it concerns a path, not an archived file."""
    return content_id("path", path)


def from_failure(path: str, error: Exception) -> Problem:
    if isinstance(error, OSError):
        return Problem(path, None, "unreadable", f"It cannot be read: {error.strerror or error}.")
    if isinstance(error, psycopg.Error):
        reason = error.diag.message_primary or error
        return Problem(path, None, "unstorable", f"The database refused its content: {reason}.")
    kinds: dict[type, str] = {LimitError: "past_limit", UnfinishedError: "cut_short"}
    kind = kinds.get(type(error), "malformed")
    return Problem(path, None, kind, f"It was not ingested: {error}.")


def from_damage(path: str, damage: Damage) -> Problem:
    cause = {
        DamageKind.BAD_PAYLOAD: "A record fails its checksum",
        DamageKind.BAD_LENGTH: "A record's length fails its checksum",
        DamageKind.TOO_LARGE: f"A record is past the limit of {MAX_RECORD_BYTES >> 20:,} MiB",
    }[damage.kind]
    if damage.end is None:
        loss = "no intact record follows it"
    elif damage.is_one_record:
        loss = "that one record is lost"
    else:
        loss = f"the {damage.stretch_bytes:,} bytes up to the next record are lost"
    return Problem(path, damage.start, damage.kind.value, f"{cause}; {loss}.", damage.stretch_bytes)


def record_problems(
    connection: Connection,
    run_id: int | None,
    source_id: int,
    problems: Sequence[Problem],
    *,
    since_offset: int = 0,
) -> list[Problem]:
    """Makes `problems` all that is wrong with a source from an offset on; returns the new ones."""
    by_id = {content_id(source_id, str(each.byte_offset), each.kind): each for each in problems}
    connection.execute(
        "DELETE FROM problems WHERE source_id = %s AND problem_id <> ALL(%b::bigint[])"
        " AND (byte_offset IS NULL OR byte_offset >= %s)",
        [source_id, list(by_id), since_offset],
    )
    if not by_id:
        return []
    rows = [
        (
            key,
            run_id,
            source_id,
            p.byte_offset,
            p.kind,
            p.lost_bytes,
            *map(storable, (p.file, p.detail)),
        )
        for key, p in by_id.items()
    ]
    given, values = unnest(problems_table, _COLUMNS.split(", "), rows)
    added = {key for (key,) in connection.execute(sql.SQL(_STORE).format(given), values)}
    return [each for key, each in by_id.items() if key in added]


def clear_path_problems(connection: Connection, paths: Iterable[str]) -> None:
    """Deletes the problems of paths that have now been read without trouble."""
    connection.execute(
        "DELETE FROM problems WHERE source_id = ANY(%b::bigint[])", [list(map(path_source, paths))]
    )


def clear_moved_problems(connection: Connection, run_id: int, names: Collection[str]) -> None:
    """Deletes the problems of paths that are gone, once their files are read elsewhere."""
    stored = connection.execute("SELECT file FROM problems WHERE run_id = %s", [run_id])
    if moved := [
        file for (file,) in stored if file.rpartition("/")[2] in names and not os.path.lexists(file)
    ]:
        clear_path_problems(connection, moved)


def review_problems(connection: Connection, entries: Sequence[Folder | Unlisted]) -> None:
    """Deletes each problem whose file has gone. One that is a run's loss is only marked."""
    problems = connection.execute(
        "SELECT problem_id, file, source_id, run_id, gone_at FROM problems ORDER BY 1"
    ).fetchall()
    if not problems:
        return
    folders = [each for each in entries if isinstance(each, Folder)]
    listed = {storable(each.path) for each in folders if not each.only}
    present = {storable(each.path) for each in entries}
    present |= {storable(file.path) for each in folders for file in each.files}

    def has_vanished(path: str) -> bool:
        parent = path.rpartition("/")[0]
        return bool(parent) and path not in present and (parent in listed or has_vanished(parent))

    def was_being_copied(path: str) -> bool:
        folder, _, name = path.rpartition("/")
        return is_temporary(path) or any(f"{folder}/{n}" in present for n in final_names(name))

    mark = "UPDATE problems SET gone_at = {} WHERE problem_id = %s"
    for problem_id, file, source_id, run_id, gone_at in problems:
        if not has_vanished(file):
            if gone_at and file in present:
                connection.execute(mark.format("NULL"), [problem_id])
        elif run_id is None or (source_id == path_source(file) and was_being_copied(file)):
            connection.execute("DELETE FROM problems WHERE problem_id = %s", [problem_id])
            # Should it come back as it was, it must be read again.
            digest = content_digest(file)
            connection.execute("DELETE FROM seen_files WHERE path_digest = %s", [digest])
        elif not gone_at:
            connection.execute(mark.format("now()"), [problem_id])
