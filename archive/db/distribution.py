"""Shards the large tables by run over the workers of a Citus cluster."""

from collections.abc import Iterator
from contextlib import contextmanager

from psycopg import sql

from archive.db import citus
from archive.db.database import Connection
from archive.db.locks import brief_lock_waits, schema_lock
from archive.db.migration import apply_definitions
from archive.db.partitions import LARGE_TABLES
from archive.db.schema import SchemaState, expected_schema, schema_state
from archive.db.sharing import act_as_owner
from archive.db.statistics import refresh_statistics
from archive.errors import UsageError

# Citus's own limit.
MAX_SHARDS = 64_000

_LARGE_TABLES = sql.SQL(", ").join(map(sql.Identifier, LARGE_TABLES))


def distribute(connection: Connection, shards: int | None = None) -> bool:
    """Shards the large tables, wholly or not at all; False if they were already."""
    if shards is not None and not 1 <= shards <= MAX_SHARDS:
        raise UsageError(f"The number of shards must be between 1 and {MAX_SHARDS:,}.")
    _require_cluster(connection)
    with _changing_schema(connection):
        before = citus.layout(connection)
        if before is None:
            _shard_large_tables(connection, shards)
        elif shards not in (None, before.shards):
            raise UsageError(
                f"The archive already has {before.shards} shards:"
                " Citus's alter_distributed_table changes that."
            )
    # Sends the workers the functions that views call. In the transaction above, Citus would
    # wait for its own locks.
    with _changing_schema(connection):
        apply_definitions(connection, expected_schema())
    refresh_statistics(connection)
    connection.execute(sql.SQL("ANALYZE {}").format(_LARGE_TABLES))
    return before is None


@contextmanager
def _changing_schema(connection: Connection) -> Iterator[None]:
    with connection.transaction():
        schema_lock(connection)
        if not act_as_owner(connection):
            raise UsageError("Only the role that owns the archive can distribute it.")
        if schema_state(connection) is not SchemaState.CURRENT:
            raise UsageError("Only the tfarchive that last upgraded the archive can distribute it.")
        connection.execute("SET LOCAL citus.multi_shard_modify_mode = 'sequential'")
        with brief_lock_waits(connection):
            yield


def _shard_large_tables(connection: Connection, shards: int | None) -> None:
    # Emptying the local copies needs this lock, and asking for it late invites a deadlock.
    connection.execute(sql.SQL("LOCK TABLE {}").format(_LARGE_TABLES))
    connection.execute(
        "SELECT create_distributed_table("
        "'tensors', 'run_id', colocate_with => 'none', shard_count => %s)",
        [shards],
    )
    citus.drop_local_rows(connection, "tensors")
    citus.distribute_new_tables(connection)


def _require_cluster(connection: Connection) -> None:
    if not citus.is_installed(connection):
        offered = connection.execute("SELECT FROM pg_available_extensions WHERE name = 'citus'")
        raise UsageError(
            "Citus is not set up in this database: an administrator runs CREATE EXTENSION citus"
            " in it on every node, and adds the workers with citus_add_node."
            if offered.rowcount
            else "This server does not have Citus: give --db the coordinator of a Citus cluster."
        )
    if not citus.workers(connection):
        raise UsageError(
            "The Citus cluster has no workers in this database:"
            " an administrator adds each with SELECT citus_add_node('HOST', PORT)."
        )
