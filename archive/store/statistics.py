"""Keeps the planner informed after a load, without waiting for autovacuum."""

from psycopg import sql

from archive.store import citus
from archive.store.database import Connection

_GROWN_TABLES = """
    SELECT relname FROM pg_class
    WHERE relnamespace = 'tfarchive'::regnamespace AND relkind = 'r'
        AND pg_has_role(relowner, 'USAGE')
        AND pg_relation_size(oid) / current_setting('block_size')::int
            > relpages + least(relpages / 10 + 4, 64)
"""


def refresh_statistics(connection: Connection) -> None:
    """Analyses the tables and partitions that have grown by a tenth, or by half a megabyte.

    The planner takes a run that it has not sampled for a single row, and joins a large one in
    quadratic time.
    """
    citus.analyse_on_workers(connection, _GROWN_TABLES)
    grown = [sql.Identifier(name) for (name,) in connection.execute(_GROWN_TABLES)]
    if grown:
        connection.execute(sql.SQL("ANALYZE (SKIP_LOCKED) {}").format(sql.SQL(", ").join(grown)))
