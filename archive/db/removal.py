"""Takes a run, or its detail, out of the archive."""

from archive.db.database import Connection
from archive.db.locks import registry_transaction, run_lock, source_text_lock
from archive.db.run_tables import DETAIL_TABLES, delete_rows


def drop_run(connection: Connection, run_id: int) -> bool:
    """Removes all but the run's identity, which keeps it from coming back on the next scan.

    It waits for an ingest of the run that is under way. False if the run is pinned by then.
    """
    with run_lock(connection, run_id), connection.transaction() as transaction:
        delete_rows(connection, run_id, DETAIL_TABLES)
        source_text_lock(connection)
        texts = connection.execute(
            "DELETE FROM source_files WHERE run_id = %s RETURNING text_digest", [run_id]
        )
        connection.execute(
            "DELETE FROM source_texts AS t WHERE text_digest = ANY(%b::bytea[])"
            " AND NOT EXISTS (SELECT FROM source_files AS f WHERE f.text_digest = t.text_digest)",
            [[digest for (digest,) in texts]],
        )
        with registry_transaction(connection):
            connection.execute("DELETE FROM runs WHERE run_id = %s AND NOT is_pinned", [run_id])
            is_left = connection.execute("SELECT FROM runs WHERE run_id = %s", [run_id]).rowcount
        transaction.force_rollback = bool(is_left)
    return not is_left


def drop_detail(connection: Connection, run_id: int) -> bool:
    """Prunes an analysed run, unless it is pinned, pruned or gone by now. Hold the run's lock."""
    with connection.transaction():
        marked = connection.execute(
            "UPDATE runs SET pruned_at = now()"
            " WHERE run_id = %s AND pruned_at IS NULL AND NOT is_pinned",
            [run_id],
        )
        if marked.rowcount:
            delete_rows(connection, run_id, DETAIL_TABLES)
    return bool(marked.rowcount)
