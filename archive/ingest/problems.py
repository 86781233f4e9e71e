"""Records trouble with the input, each piece once."""

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import psycopg

from archive.db.database import Connection
from archive.db.ids import content_id
from archive.formats.errors import FormatError, LimitError, UnfinishedError
from archive.formats.limits import MAX_RECORD_BYTES
from archive.formats.text import storable
from archive.formats.tfrecord.framing import Damage, DamageKind

# Failures that are one file's fault, and so must not stop the others.
FILE_FAILURES = (OSError, FormatError, psycopg.DataError, psycopg.errors.ProgramLimitExceeded)


@dataclass(frozen=True, slots=True)
class Problem:
    file: str
    byte_offset: int | None
    kind: str
    detail: str
    # Of a damaged stretch that records follow, unless it is a single record.
    lost_bytes: int | None = None


def path_source(path: str) -> int:
    """What a problem is filed under when it concerns a path, not an archived file."""
    return content_id("path", path)


def from_failure(path: str, error: Exception) -> Problem:
    if isinstance(error, OSError):
        return Problem(path, None, "unreadable", f"It cannot be read: {error.strerror or error}.")
    if isinstance(error, psycopg.Error):
        reason = error.diag.message_primary or error
        return Problem(path, None, "unstorable", f"The database refused its content: {reason}.")
    kinds = {LimitError: "past_limit", UnfinishedError: "cut_short"}
    kind = kinds.get(type(error), "malformed")  # type: ignore[arg-type]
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
    new = []
    for problem_id, each in by_id.items():
        file, detail = storable(each.file), storable(each.detail)
        inserted = connection.execute(
            "INSERT INTO problems (problem_id, run_id, source_id, file, byte_offset, kind, detail,"
            " lost_bytes) VALUES (%s, %s, %s, %s, %s, %s, %s, %s) ON CONFLICT DO NOTHING",
            [
                *(problem_id, run_id, source_id, file),
                *(each.byte_offset, each.kind, detail, each.lost_bytes),
            ],
        )
        if inserted.rowcount:
            new.append(each)
        else:
            connection.execute(
                "UPDATE problems SET run_id = %s, detail = %s, lost_bytes = %s"
                " WHERE problem_id = %s",
                [run_id, detail, each.lost_bytes, problem_id],
            )
    return new


def clear_path_problems(connection: Connection, paths: Iterable[str]) -> None:
    """For paths that have now been read without trouble."""
    connection.execute(
        "DELETE FROM problems WHERE source_id = ANY(%b::bigint[])", [list(map(path_source, paths))]
    )


def clear_moved_problems(connection: Connection, run_id: int, names: Collection[str]) -> None:
    """For a run's files that gave trouble at a path which is gone, and are now read at another."""
    stored = connection.execute("SELECT file FROM problems WHERE run_id = %s", [run_id])
    if moved := [
        file for (file,) in stored if file.rpartition("/")[2] in names and not os.path.lexists(file)
    ]:
        clear_path_problems(connection, moved)
