"""Reads a run again from its files, after pruning or damage: whole, or not at all."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from psycopg import Rollback

from archive.analysis.history.series import assign_series
from archive.db.run_tables import RECORDED_TABLES, delete_rows
from archive.files.listing import InputFile
from archive.formats.text import storable
from archive.ingest.archived_files import ArchivedFile, archived_files
from archive.ingest.importers.profiles.older_captures import older_capture_totals
from archive.ingest.plan import Input
from archive.ingest.writer import RunWriter, read_totals


def reread_run(
    writer: RunWriter, inputs: Sequence[Input[Any]], read: Callable[[], None]
) -> str | None:
    """Empties the run and has `read` fill it again, all in one transaction.

    If that would lose anything, the run stays as it was, and the reason is returned.
    """
    connection, run_id = writer.connection, writer.run_id
    given, superseded = _by_path(inputs), {item.replaces for item in inputs if item.replaces}
    with connection.transaction():
        before, totals_before = (
            archived_files(connection, run_id),
            read_totals(connection, run_id)[run_id],
        )
        least_totals = totals_before - older_capture_totals(connection, run_id)
        needed = [each for each in before if each.byte_offset]
        # Files may have been renamed, so their names count only if there are too few.
        for old in needed if len(given) < len(needed) else ():
            if not any(map(old.is_at, given.values())):
                return f"{old.name} is missing"
        known = connection.execute(
            "SELECT file, byte_offset, kind FROM problems WHERE run_id = %s", [run_id]
        ).fetchall()
        empty_run(writer)
        read()
        now = archived_files(connection, run_id)
        replaced = {each.file_id for each in superseded}
        lost = [
            f"{old.name} is missing, shorter than it was, or changed"
            for old in needed
            if old.file_id not in replaced and not _is_back(old, now, given)
        ]
        if least_totals - read_totals(connection, run_id)[run_id]:
            lost.append("its files now give fewer records than they did")
        if lost:
            raise Rollback
        # A file that has a new id has just had its problems recorded again, under that.
        former_ids = {each.file_id for each in before} - {each.file_id for each in now}
        connection.execute(
            "DELETE FROM problems WHERE run_id = %s AND source_id = ANY(%s::bigint[])",
            [run_id, list(former_ids)],
        )
        if superseded:
            connection.execute(
                "DELETE FROM run_identities WHERE run_id = %s AND identity = ANY(%b::bytea[])",
                [run_id, [each.identity for each in superseded]],
            )
            assign_series(connection, run_id)  # Its label may have come from one of those.
        writer.new_problems[:] = [
            each
            for each in writer.new_problems
            if (storable(each.file), each.byte_offset, each.kind) not in known
        ]
        writer.replaced_totals = totals_before
        return None
    writer.added.clear()
    writer.has_grown = False
    writer.new_problems.clear()
    return lost[0]


def empty_run(writer: RunWriter) -> None:
    """Deletes what the run's files gave, and lets the writer store values as large as it had."""
    connection, run_id = writer.connection, writer.run_id
    [(largest_value,)] = connection.execute(
        "SELECT coalesce(max(byte_size), 0) FROM tensor_values"
        " WHERE run_id = %s AND content IS NOT NULL",
        [run_id],
    )
    if largest_value > writer.options.max_value_bytes:
        writer.options = replace(writer.options, max_value_bytes=largest_value)
    delete_rows(connection, run_id, RECORDED_TABLES)
    connection.execute("INSERT INTO run_totals (run_id) VALUES (%s)", [run_id])
    connection.execute(
        "UPDATE runs SET pruned_at = NULL, is_settled = false, tensorflow_version = NULL"
        " WHERE run_id = %s",
        [run_id],
    )


def _by_path(inputs: Sequence[Input[Any]]) -> dict[str, InputFile]:
    return {storable(item.path): item.scanned.file for item in inputs}


def _is_back(old: ArchivedFile, now: list[ArchivedFile], given: dict[str, InputFile]) -> bool:
    if old.fingerprint is None:
        return any(new.file_id == old.file_id for new in now)
    for new in now:
        is_as_long = new.kind == old.kind and new.byte_offset >= old.byte_offset
        if is_as_long and old.lacks_all_of(new.gaps):
            with suppress(OSError):
                if new.fingerprint == old.fingerprint or old.is_continued_by(given[new.path]):
                    return True
    return False
