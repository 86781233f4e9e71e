"""Takes a run out of the archive."""

from typing import Any

import psycopg
from psycopg import sql

from archive.store.locks import registry_transaction, run_lock, source_text_lock
from archive.store.partitions import LARGE_TABLES


def delete_run(connection: psycopg.Connection[Any], run_id: int) -> None:
    """Removes all but the run's identity, which keeps it from coming back on the next scan.

    It waits for an ingest of the run that is under way.
    """
    with run_lock(connection, run_id), connection.transaction():
        for table in LARGE_TABLES:
            statement = sql.SQL("DELETE FROM {} WHERE run_id = %s").format(sql.Identifier(table))
            connection.execute(statement, [run_id])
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
            connection.execute("DELETE FROM runs WHERE run_id = %s", [run_id])
