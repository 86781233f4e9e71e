"""Keeps the planner and the BRIN indexes informed after a load, without waiting for autovacuum."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Literal

import psycopg

from archive.db import citus
from archive.db.database import Connection
from archive.db.partitions import partition_name

_WORTH_A_SESSION_RECORDS = 100_000

_SUMMARISE = """brin_summarize_new_values(indexrelid)
    FROM pg_index JOIN pg_class AS i ON i.oid = indexrelid JOIN pg_am ON pg_am.oid = relam
    WHERE amname = 'brin' AND indrelid ="""

# A partition holds few runs, which a third of the usual sample tells apart. Only a large load waits
# for a table that another session is seeing to: ranges without a summary are slow, never wrong.
# Arrays would take half the time, and no plan of ours depends on them.
_REFRESH = f"""
    DO $refresh$
    DECLARE
        usual_sample text := current_setting('default_statistics_target');
        usual_timeout text := current_setting('lock_timeout');
        grown record;
    BEGIN
        FOR grown IN
            SELECT oid::regclass AS name,
                (
                    SELECT string_agg(quote_ident(attname), ', ')
                    FROM pg_attribute JOIN pg_type AS t ON t.oid = atttypid
                    WHERE attrelid = owned.oid AND attnum > 0 AND typcategory <> 'A'
                ) AS columns,
                CASE WHEN relispartition THEN '32' ELSE usual_sample END AS sample,
                CASE WHEN pages > relpages + 1024 THEN '3s' ELSE '1ms' END AS timeout
            FROM (
                SELECT *, pg_relation_size(oid) / current_setting('block_size')::int AS pages
                FROM pg_class WHERE relnamespace = 'tfarchive'::regnamespace AND relkind = 'r'
                    AND pg_has_role(relowner, 'USAGE') OFFSET 0
            ) AS owned
            WHERE pages > relpages + least(relpages / 10 + 4, 64)
            ORDER BY oid
        LOOP
            BEGIN
                PERFORM set_config('default_statistics_target', grown.sample, true),
                    set_config('lock_timeout', grown.timeout, true);
                PERFORM {_SUMMARISE} grown.name;
                EXECUTE format('ANALYZE %s (%s)', grown.name, grown.columns);
            EXCEPTION WHEN lock_not_available OR deadlock_detected OR undefined_table THEN NULL;
            END;
        END LOOP;
        PERFORM set_config('default_statistics_target', usual_sample, true),
            set_config('lock_timeout', usual_timeout, true);
    END
    $refresh$
"""


def refresh_statistics(connection: Connection) -> None:
    """Analyses the tables and partitions that have grown by a tenth, or by half a megabyte.

    The planner takes a run that it has not sampled for a single row, and joins a large one in
    quadratic time.
    """
    citus.run_on_workers(connection, _REFRESH)
    connection.execute(_REFRESH)


class Summariser(ThreadPoolExecutor):
    """Indexes a long load's tensors from a second session, while the first goes on loading.

    It only saves time, about 0.4 s of the 4 that a million traces take. Whatever it fails to do is
    left to `refresh_statistics`.
    """

    def __init__(self, connection: Connection, run_id: int) -> None:
        super().__init__(max_workers=1)
        self._login = (connection.info.dsn, connection.info.password)
        self._partition = f"tfarchive.{partition_name('tensors', run_id)}"
        self._waiting = 0

    def note_sent(self, records: int) -> None:
        self._waiting += records
        if self._waiting >= _WORTH_A_SESSION_RECORDS:
            self._waiting = 0
            self.submit(self._summarise, *self._login)

    def _summarise(self, dsn: str, password: str) -> None:
        with suppress(psycopg.Error), psycopg.connect(dsn, password=password) as connection:
            connection.execute("SET LOCAL lock_timeout = '1ms'")
            connection.execute(f"SELECT {_SUMMARISE} %s::regclass", [self._partition])


@contextmanager
def planning_without(connection: Connection, method: Literal["nestloop", "sort"]) -> Iterator[None]:
    """Steers the planner away from a method that suits few rows, which it takes new rows for.

    It needs a transaction, whose failure also ends the setting.
    """
    switch, name = "SELECT current_setting(%s), set_config(%s, %s, true)", f"enable_{method}"
    [(before, _)] = connection.execute(switch, [name, name, "off"])
    yield
    connection.execute(switch, [name, name, before])
