"""Partitions of the large tables, each for a range of run ids."""

from psycopg import sql

from archive.db.connections import Connection
from archive.db.locks import brief_lock_waits, registry_transaction
from archive.db.tables import TABLES, is_large

# With a partition for each run, 2,000 runs took 271 ms to plan a join; in ranges of 64, 0.8 ms.
RUNS_PER_PARTITION = 64

LARGE_TABLES = [table.name for table in TABLES if is_large(table)]


def partition_name(table: str, run_id: int) -> str:
    return f"{table}_p{run_id // RUNS_PER_PARTITION}"


def ensure_partitions(connection: Connection, run_id: int) -> None:
    """Creates the run's partitions. Each is made apart and then attached, so readers go on."""
    if not _missing(connection, run_id):
        return
    first = run_id - run_id % RUNS_PER_PARTITION
    with registry_transaction(connection), brief_lock_waits(connection):
        for table in _missing(connection, run_id):
            names = {
                "table": sql.Identifier(table),
                "partition": sql.Identifier(partition_name(table, run_id)),
            }
            create = "CREATE TABLE {partition} (LIKE {table} INCLUDING STORAGE INCLUDING DEFAULTS)"
            attach = "ALTER TABLE {table} ATTACH PARTITION {partition} FOR VALUES FROM ({}) TO ({})"
            connection.execute(sql.SQL(create).format(**names))
            connection.execute(sql.SQL(attach).format(first, first + RUNS_PER_PARTITION, **names))


def _missing(connection: Connection, run_id: int) -> list[str]:
    wanted = {partition_name(table, run_id): table for table in LARGE_TABLES}
    present = connection.execute(
        "SELECT relname FROM pg_class"
        " WHERE relnamespace = 'tfarchive'::regnamespace AND relname = ANY(%s::name[])",
        [list(wanted)],
    )
    return [wanted[name] for name in sorted(wanted.keys() - {name for (name,) in present})]
