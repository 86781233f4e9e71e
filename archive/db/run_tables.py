"""Removes or measures a run's rows. It goes by the declarations, so no new table is missed."""

from collections.abc import Iterable

import sqlalchemy as sa
from psycopg import sql

from archive.db import core
from archive.db.database import Connection
from archive.db.locks import registry_transaction, run_lock, source_text_lock
from archive.db.tables import TABLES, Retention
from archive.db.tables.checks import checks
from archive.db.tables.runs import run_tags

RUN_TABLES = [table for table in TABLES if "retention" in table.info]
DETAIL_TABLES = [table for table in RUN_TABLES if table.info["retention"] is Retention.PRUNED]
# What the user added, as against what the run's files gave.
USER_TABLES = [run_tags, checks]
RECORDED_TABLES = [table for table in RUN_TABLES if table not in USER_TABLES]


def delete_rows(connection: Connection, run_id: int, tables: Iterable[sa.Table]) -> None:
    forget_marks(connection, run_id)
    for table in reversed(list(tables)):
        core.execute(connection, table.delete().where(table.c.run_id == run_id))


def forget_marks(connection: Connection, run_id: int) -> None:
    """Makes the run's next analysis a whole one, as it must be once rows are removed or changed."""
    connection.execute("DELETE FROM analysis_marks WHERE run_id = %s", [run_id])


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


def for_each_table(
    connection: Connection, run_id: int, tables: Iterable[sa.Table], aggregate: str
) -> dict[str, int]:
    """Computes an SQL aggregate over the run's rows of each table, which it calls `t`."""
    select = sql.SQL("SELECT {}, coalesce({}, 0) FROM {} AS t WHERE run_id = {}")
    query = sql.SQL(" UNION ALL ").join(
        select.format(table.name, sql.SQL(aggregate), sql.Identifier(table.name), run_id)
        for table in tables
    )
    return {name: int(value) for name, value in connection.execute(query, prepare=False)}
