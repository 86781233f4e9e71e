"""Brings a pruned run back from its files: whole, or not at all."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from psycopg import Rollback

from archive.formats.framing import Records, read_records
from archive.formats.text import storable
from archive.ingest.locations import InputFile
from archive.ingest.problems import Problem
from archive.ingest.scan import DUMP, Found
from archive.ingest.writer import RunWriter, fingerprint
from archive.store.run_tables import RECORDED_TABLES, delete_rows


class _ArchivedFile(NamedTuple):
    file_id: int
    kind: str
    name: str
    path: str
    byte_offset: int
    fingerprint: bytes | None


def restore_run(writer: RunWriter, files: Sequence[Found], read: Callable[[], None]) -> bool:
    """Empties the run and has `read` fill it again, all in one transaction.

    If that gives less than the run once had, the run stays as it was and the writer gets a
    problem. That problem is not stored: nothing is wrong with the run.
    """
    connection, run_id = writer.connection, writer.run_id
    with connection.transaction():
        files_before, totals_before = _archived_files(writer), _totals(writer)
        delete_rows(connection, run_id, RECORDED_TABLES)
        connection.execute("INSERT INTO run_totals (run_id) VALUES (%s)", [run_id])
        connection.execute(
            "UPDATE runs SET pruned_at = NULL, is_settled = false WHERE run_id = %s", [run_id]
        )
        read()
        files_now = _archived_files(writer)
        given = {storable(found.file.path): found.file for found in files}
        shortfall = next(_shortfalls(files_before, files_now, given), None)
        if not shortfall and any(map(int.__lt__, _totals(writer), totals_before)):
            shortfall = "its files now give fewer records than they did"
        if shortfall:
            raise Rollback
        # A renamed file has a new id, under which its problems have just been recorded again.
        renamed = {each.file_id for each in files_before} - {each.file_id for each in files_now}
        connection.execute(
            "DELETE FROM problems WHERE run_id = %s AND source_id = ANY(%s::bigint[])",
            [run_id, list(renamed)],
        )
        return True
    writer.added.clear()
    writer.has_grown = False
    detail = f"The run stays pruned, because {shortfall}. Give all its files in one folder."
    writer.new_problems[:] = [Problem(files[0].folder, None, "not_restored", detail)]
    return False


def has_outgrown(writer: RunWriter, found: Found) -> bool:
    """Whether a dump's file holds records that its run, which was pruned, never got."""
    file = found.file
    # A renamed file is measured against the longest of its kind.
    [(archived,)] = writer.connection.execute(
        "SELECT coalesce(max(byte_offset) FILTER (WHERE name = %s), max(byte_offset), 0)"
        " FROM files WHERE run_id = %s AND kind = %s",
        [storable(file.name), writer.run_id, file.name.rpartition(".")[2]],
    )
    if file.size <= archived:
        return False
    with file.open() as stream:
        return any(isinstance(each, Records) for each in read_records(stream, archived, file.size))


def left_out(found: Found) -> Problem:
    loss = (
        "the dump was complete, and lacks the later records"
        if found.kind == DUMP
        else "these profiles came, and lacks them"
    )
    detail = f"Its run was pruned before {loss}. Ingest its folder with --restore."
    return Problem(found.file.path, None, "outgrown", detail)


def _archived_files(writer: RunWriter) -> list[_ArchivedFile]:
    rows = writer.connection.execute(
        f"SELECT {', '.join(_ArchivedFile._fields)} FROM files"
        " WHERE run_id = %s AND byte_offset > 0 ORDER BY name",
        [writer.run_id],
    )
    return [_ArchivedFile(*row) for row in rows]


def _totals(writer: RunWriter) -> tuple[int, ...]:
    [totals] = writer.connection.execute(
        "SELECT * FROM run_totals WHERE run_id = %s", [writer.run_id]
    )
    return totals


def _shortfalls(
    before: list[_ArchivedFile], now: list[_ArchivedFile], given: dict[str, InputFile]
) -> Iterator[str]:
    ids_now = {each.file_id for each in now}
    for old in before:
        if old.fingerprint is None:  # A whole message, whose id is a hash of it.
            is_back = old.file_id in ids_now
        else:
            is_back = any(_continues(old, new, given[new.path]) for new in now)
        if not is_back:
            yield f"{old.name} is missing, shorter than it was, or changed"


def _continues(old: _ArchivedFile, new: _ArchivedFile, file: InputFile) -> bool:
    if new.kind != old.kind or new.byte_offset < old.byte_offset:
        return False
    if new.byte_offset == old.byte_offset:
        return new.fingerprint == old.fingerprint
    try:
        with file.open() as stream:
            return fingerprint(stream, old.byte_offset) == old.fingerprint
    except OSError:
        return False
