"""What other modules must know about a Citus cluster. All of it is harmless without one."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from psycopg import errors

from archive.db.connections import Connection
from archive.errors import UnavailableError

# By default, Citus looks for commits that a failure left unfinished once a minute.
RECOVERY_SECONDS = 90.0

_UNDISTRIBUTED_LARGE_TABLES = """
    SELECT relname FROM pg_class
    WHERE relnamespace = 'tfarchive'::regnamespace AND relkind = 'p'
        AND oid NOT IN (SELECT logicalrelid FROM pg_dist_partition)
        AND pg_get_partkeydef(oid) = 'RANGE (run_id)'
"""

# A helper is a function of plain values. Workers evaluate those for the views; they never run the
# others, but must have them before Citus lets a user's view call one.
_FUNCTIONS = """
    SELECT pg_get_functiondef(p.oid), is_helper
    FROM pg_proc AS p,
        LATERAL (SELECT p.oid IN (SELECT objid FROM pg_dist_object)) AS s (is_sent),
        LATERAL (
            SELECT provolatile = 'i' AND NOT EXISTS (
                SELECT FROM pg_type AS t
                WHERE t.oid = ANY(proargtypes::oid[] || prorettype) AND typnamespace = pronamespace
            )
        ) AS h (is_helper)
    WHERE pronamespace = 'tfarchive'::regnamespace AND prokind = 'f'
        AND (is_helper OR NOT (is_sent OR starts_with(proname, '_')))
    ORDER BY is_helper DESC, is_sent, p.oid
"""

# Citus sends a type along with a function, but cannot if that function also calls a helper which
# the same transaction has sent. So a function that does nothing else takes each type there first.
_SENDING_TYPES = """
    SELECT DISTINCT format('CREATE FUNCTION _send(%s) RETURNS int RETURN 0', t.oid::regtype)
    FROM pg_proc JOIN pg_type AS t ON (t.oid, typnamespace) = (prorettype, pronamespace)
    JOIN pg_class AS c ON c.oid = typrelid AND relkind = 'c'
    WHERE pronamespace = 'tfarchive'::regnamespace AND NOT starts_with(proname, '_')
        AND t.oid NOT IN (SELECT objid FROM pg_dist_object)
"""

_UNFINISHED_COMMITS = """
    SELECT success, result
    FROM run_command_on_workers($$
        SELECT string_agg(gid, ' ') FROM pg_prepared_xacts
        WHERE database = current_database() AND starts_with(gid, 'citus_')
    $$)
    JOIN pg_dist_shard_placement USING (nodename, nodeport)
    WHERE shardid = get_shard_id_for_distribution_column('tfarchive.tensors', %s::int)
"""


@dataclass(frozen=True, slots=True)
class Layout:
    shards: int
    # Those that hold a shard, as host:port.
    workers: list[str]


def is_installed(connection: Connection) -> bool:
    return bool(connection.execute("SELECT FROM pg_extension WHERE extname = 'citus'").rowcount)


def workers(connection: Connection) -> list[tuple[str, int]]:
    query = "SELECT node_name, node_port FROM citus_get_active_worker_nodes() ORDER BY 1, 2"
    return connection.execute(query).fetchall()


def layout(connection: Connection) -> Layout | None:
    """Reads the shards and workers, without asking any worker; None unless it is distributed."""
    if not is_installed(connection):
        return None
    [(shards, holders)] = connection.execute(
        "SELECT count(DISTINCT shardid), array_agg(DISTINCT nodename || ':' || nodeport)"
        " FROM pg_dist_shard JOIN pg_dist_shard_placement USING (shardid)"
        " WHERE logicalrelid = to_regclass('tfarchive.tensors')"
    )
    return Layout(shards, holders) if shards else None


def size_on_workers(connection: Connection) -> int:
    [(size,)] = connection.execute(
        "SELECT sum(citus_total_relation_size(oid)) FROM pg_class"
        " JOIN pg_dist_partition ON logicalrelid = oid"
        " WHERE relnamespace = 'tfarchive'::regnamespace AND relkind = 'p'"
    )
    return int(size)


def prepare_for_ddl(connection: Connection) -> None:
    """Sets Citus up for a transaction that changes tables and functions."""
    if layout(connection):
        # Citus can do both in one transaction only over a single link to each worker.
        connection.execute("SET LOCAL citus.multi_shard_modify_mode = 'sequential'")
    elif is_installed(connection):
        # Workers need nothing yet, and only a superuser could send them a schema this new.
        connection.execute("SET LOCAL citus.enable_ddl_propagation = off")


@contextmanager
def defining(connection: Connection) -> Iterator[None]:
    """Has views and functions made on the coordinator, then sends the workers what they need.

    Left to itself, Citus refuses to replace a function that a user's view calls, taking that for
    a circular dependency.
    """
    if not layout(connection):
        yield
        return
    connection.execute("SET LOCAL citus.enable_ddl_propagation = off")
    yield
    connection.execute("SET LOCAL citus.enable_ddl_propagation = on")
    for (creation,) in connection.execute(_SENDING_TYPES).fetchall():
        connection.execute(creation)
        connection.execute("DROP FUNCTION _send")
    for definition, is_helper in connection.execute(_FUNCTIONS).fetchall():
        tolerated = () if is_helper else (errors.FeatureNotSupported, errors.UndefinedObject)
        with suppress(*tolerated), connection.transaction():
            connection.execute(definition)


def distribute_new_tables(connection: Connection) -> None:
    """Shards every large table as `tensors` is, so that a run lies on one worker."""
    if layout(connection):
        for (table,) in connection.execute(_UNDISTRIBUTED_LARGE_TABLES).fetchall():
            connection.execute(
                "SELECT create_distributed_table(%s, 'run_id', colocate_with => 'tensors')", [table]
            )
            drop_local_rows(connection, table)


def drop_local_rows(connection: Connection, table: str) -> None:
    """Removes the coordinator's own copy of the rows, which distributing leaves behind."""
    connection.execute("SELECT truncate_local_data_after_distributing_table(%s)", [table])


def run_on_workers(connection: Connection, statement: str) -> None:
    """Runs a statement on each worker that can be reached."""
    if layout(connection):
        connection.execute("SELECT run_command_on_workers(%s)", [statement])


def await_commits(connection: Connection, run_id: int) -> None:
    """Waits until the run's worker shows all that the coordinator has committed.

    A failure between the two phases of a commit leaves a batch's offset visible and its rows not,
    until Citus recovers. A writer that went on meanwhile would analyse the run without them.
    """
    if not layout(connection):
        return
    deadline = time.monotonic() + RECOVERY_SECONDS
    awaited = _unfinished_commits(connection, run_id)
    while awaited:
        if time.monotonic() > deadline:
            raise UnavailableError("A Citus worker has yet to finish an interrupted commit.")
        time.sleep(0.1)
        awaited &= _unfinished_commits(connection, run_id)


def _unfinished_commits(connection: Connection, run_id: int) -> set[str]:
    names = set()
    for has_answered, answer in connection.execute(_UNFINISHED_COMMITS, [run_id]):
        if not has_answered:
            raise UnavailableError(f"The run's Citus worker is unavailable: {answer}.")
        names.update(answer.split())
    return names
