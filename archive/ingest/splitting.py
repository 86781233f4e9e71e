"""Takes files out of a run that has proved to hold more than one training.

They are then new to the archive, and the same ingest reads them into the run where they belong.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from archive.db import core
from archive.db.database import Connection
from archive.db.locks import registry_transaction, run_lock
from archive.db.run_tables import RECORDED_TABLES, forget_marks
from archive.db.tables.profiles import profiles
from archive.ingest.archived_files import ArchivedFile, archived_files
from archive.ingest.importers.profiles.older_captures import delete_unused_ops
from archive.ingest.plan import Input, file_id_of
from archive.ingest.registry import redate, stored_runs
from archive.ingest.restoring import empty_run
from archive.ingest.writer import RunWriter

_COUNTS = """
    SELECT count(*), coalesce(sum(node_stats), 0)::bigint, (
        SELECT coalesce(sum(cardinality(steps)), 0) FROM scalar_blocks
        WHERE run_id = %(run)s AND file_id = ANY(%(files)s)
    )
    FROM profiles WHERE run_id = %(run)s AND file_id = ANY(%(files)s)
"""


def take_out(writer: RunWriter, inputs: Sequence[Input[Any]], leaving: Collection[bytes]) -> bool:
    """Makes the run forget these parts. It deletes only rows that the inputs can give again.

    Returns False, and does nothing, if the run is pruned or a file that is needed is gone.
    """
    connection, run_id = writer.connection, writer.run_id
    with run_lock(connection, run_id), connection.transaction():
        run = stored_runs(connection, [run_id]).get(run_id)
        if run is None or run.is_pruned:
            return False
        held, file_ids = archived_files(connection, run_id), set(map(file_id_of, leaving))
        given = {old.file_id for old in held if not old.byte_offset or _is_given(old, inputs)}
        if len(given) == len(held):
            empty_run(writer)
        elif file_ids <= given:  # Never true of a dump, whose files have other ids.
            _delete_files(writer, list(file_ids))
        else:
            return False
        connection.execute("DELETE FROM seen_files WHERE run_id = %s", [run_id])
        with registry_transaction(connection):
            connection.execute("DELETE FROM run_identities WHERE identity = ANY(%b)", [[*leaving]])
            redate(connection, [run_id])
    return True


def _is_given(old: ArchivedFile, inputs: Sequence[Input[Any]]) -> bool:
    for item in inputs:
        file, is_same = item.scanned.file, item.key.file_id == old.file_id
        if old.fingerprint is None:
            if is_same or (item.replaces and item.replaces.file_id == old.file_id):
                return True
        elif is_same or old.is_at(file):
            with suppress(OSError):
                if old.is_continued_by(file):
                    return True
    return False


def _delete_files(writer: RunWriter, file_ids: list[int]) -> None:
    connection, run_id = writer.connection, writer.run_id
    [counts] = connection.execute(_COUNTS, {"run": run_id, "files": file_ids})
    names = ("profiles", "node_stats", "scalars")
    writer.add_counts({name: -count for name, count in zip(names, counts, strict=True)})
    theirs = sa.select(profiles.c.profile_id).where(profiles.c.file_id.in_(file_ids))
    profile_ids = [each for (each,) in core.execute(connection, theirs.filter_by(run_id=run_id))]
    _delete_by(connection, run_id, "profile_id", profile_ids)
    _delete_by(connection, run_id, "file_id", file_ids)
    delete_unused_ops(connection, run_id)
    forget_marks(connection, run_id)


def _delete_by(connection: Connection, run_id: int, column: str, ids: list[int]) -> None:
    for table in RECORDED_TABLES:
        if column in table.columns:
            is_one = table.c[column] == sa.any_(sa.cast(ids, sa.ARRAY(sa.BigInteger)))
            core.execute(connection, table.delete().where(table.c.run_id == run_id, is_one))
