"""Gives the room of removed rows back to the file system.

VACUUM only makes that room reusable, so a table with room to spare is compacted in one of three
ways. The figures are for a partition of 201 MB that loses one of its two runs of 963,000 traces,
on two busy cores.

- VACUUM FULL rewrites it in place. Readers waited 4 to 7 s, and would wait that long again for each
  further run that stays, so this is for small tables only.
- A large partition is copied, and the copy takes its place. That took about as long (6 to 10 s)
  and the same 84 MB of disk, and readers waited at most 0.01 s.
- Where the disk has no room for a copy, the last rows move into the gaps and the end is cut off.
  That needs room only for the log, but took 22 s and left 97 MB where the others left 85.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import sqlalchemy as sa
from psycopg import errors, sql

from archive.db import citus
from archive.db.client import Client
from archive.db.connections import require_own_session
from archive.db.database import Connection
from archive.db.locks import SCHEMA_LOCK, run_lock
from archive.db.partitions import RUNS_PER_PARTITION, partition_name
from archive.db.run_tables import RUN_TABLES
from archive.db.sharing import act_as_owner
from archive.db.statistics import refresh_statistics
from archive.db.tables import is_large
from archive.db.tables.dumps import source_texts

# A table of this size, with its indexes, is rewritten in about a second.
IN_PLACE_BYTES = 64 << 20
# How long to wait for other sessions before leaving a table for the next time.
WAIT_SECONDS = 10.0

# Readers queue behind a request for an exclusive lock, so each request is brief.
_LOCK_TIMEOUT = "200ms"
_PAUSE_SECONDS = 0.1
# A rewrite must gain a quarter of a large table, so that a row is not copied night after night.
_LEAST_GAIN_OF_LARGE = 0.25
_LEAST_GAIN_OF_SMALL = 0.1
_LEAST_GAIN_BYTES = 64 << 10
_SAMPLED_BYTES = 16 << 20
# A row's header, its pointer in the page, and typical padding.
_ROW_OVERHEAD_BYTES = 34
# Beside a copy, the write-ahead log needs room.
_LOG_BYTES = 32 << 20

# A writer that waits for a run's lock holds a snapshot, but will read nothing with it.
_OLDER_TRANSACTIONS = """
    SELECT FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid() AND usename IS NOT NULL
        AND greatest(age(backend_xmin), age(backend_xid)) >= age(%s::xid8::xid)
        AND pid NOT IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND NOT granted)
"""


@dataclass(frozen=True, slots=True)
class Reclaimed:
    # Back with the file system.
    freed_bytes: int
    # Tables that are worth rewriting, and that other sessions would not let go of.
    busy_tables: tuple[str, ...]


def free_space(db: Client) -> Reclaimed:
    """Compacts the tables that have room to spare. It can be interrupted and repeated at will."""
    freed_bytes, busy_tables = 0, []
    with db.making_room() as connection:
        require_own_session(connection)
        is_quiet = _wait_for_older_transactions(connection)
        for relation in _relations(connection):
            before = relation.size("total_relation")
            if before < _LEAST_GAIN_BYTES:
                continue
            # Truncating needs the exclusive lock, for which VACUUM would wait seconds a table.
            relation.execute(f"VACUUM (SKIP_LOCKED, TRUNCATE {is_quiet}) {{relation}}")
            free_bytes = db.server.disk.free_bytes() if db.server else math.inf
            rewrite = relation.worthwhile_rewrite(before, free_bytes)
            if rewrite and not (is_quiet and rewrite()):
                busy_tables.append(relation.name)
            freed_bytes += max(before - relation.size("total_relation"), 0)
    return Reclaimed(freed_bytes, tuple(busy_tables))


@dataclass(frozen=True, slots=True)
class _Relation:
    """A table, or the partition of one that holds the runs `run_ids`."""

    connection: Connection
    table: sa.Table
    name: str
    run_ids: range | None
    is_distributed: bool

    def execute(self, template: str, **more: sql.Composable | int) -> list[tuple[float, ...]]:
        statement = sql.SQL(template).format(
            relation=sql.Identifier(self.name),
            parent=sql.Identifier(self.table.name),
            copy=sql.Identifier(f"{self.name}_copy"),
            **more,
        )
        cursor = self.connection.execute(statement, prepare=False)
        return cursor.fetchall() if cursor.description else []

    def size(self, of: str) -> int:
        function = f"{'citus' if self.is_distributed else 'pg'}_{of}_size"
        [(size,)] = self.connection.execute(f"SELECT {function}(%s::regclass)", [self.name])
        return int(size)

    def worthwhile_rewrite(self, size_before: int, free_bytes: float) -> Callable[[], bool] | None:
        """Chooses how to compact it, if at all. The chosen call says whether it succeeded."""
        live_share = self._live_share(size_before)
        total_bytes, table_bytes = self.size("total_relation"), self.size("table")
        # A live share of 0 stands for a table whose gaps are cut off already.
        gap_bytes = table_bytes * (1 - live_share) if live_share else 0
        if total_bytes - gap_bytes + _LOG_BYTES > free_bytes:
            can_shrink = self.run_ids and gap_bytes > _LEAST_GAIN_BYTES
            return partial(self._fill_gaps, live_share) if can_shrink else None
        is_small = total_bytes <= IN_PLACE_BYTES
        if 1 - live_share < (_LEAST_GAIN_OF_SMALL if is_small else _LEAST_GAIN_OF_LARGE):
            return None
        if is_small:
            return partial(self._when_unused, partial(self.execute, "VACUUM FULL {relation}"))
        return self._replace_by_copy if self.run_ids and not self.is_distributed else None

    def _live_share(self, size_before: int) -> float:
        """Estimates how much of the table is rows, from a sample of its pages."""
        if self.size("total_relation") < size_before * (1 - _LEAST_GAIN_OF_LARGE):
            return 0  # VACUUM has cut the table's end off, and the indexes are still as large.
        fraction = min(1, _SAMPLED_BYTES / max(self.size("relation"), 1))
        [(sampled_bytes,)] = self.execute(
            "SELECT coalesce(sum({widths} + {overhead}), 0)::float8"
            " FROM {relation} TABLESAMPLE SYSTEM ({percent})",
            widths=sql.SQL(" + ").join(
                sql.SQL("coalesce(pg_column_size({}), 0)::bigint").format(
                    sql.Identifier(column.name)
                )
                for column in self.table.columns
            ),
            overhead=_ROW_OVERHEAD_BYTES,
            percent=sql.Literal(100 * fraction),
        )
        # Even a full table has its maps of pages, and a last page that is partly empty.
        return (sampled_bytes / fraction + _LEAST_GAIN_BYTES) / max(self.size("table"), 1)

    def _fill_gaps(self, live_share: float) -> bool:
        """Deletes the last rows and inserts them again, which puts them in the first gaps."""
        assert self.run_ids
        with _without_writers(self.connection, self.run_ids):
            self.execute(
                "WITH moved AS (DELETE FROM {relation} WHERE ctid >= format('(%s,0)',"
                " ceil({kept_bytes} / current_setting('block_size')::float8))::tid RETURNING *)"
                " INSERT INTO {relation} SELECT * FROM moved",
                kept_bytes=int(self.size("relation") * live_share),
            )
        is_quiet = _wait_for_older_transactions(self.connection)
        self.execute(f"VACUUM (TRUNCATE {is_quiet}) {{relation}}")
        return is_quiet

    def _replace_by_copy(self) -> bool:
        """Copies the partition's rows while readers go on, and swaps the copy in."""
        assert self.run_ids
        connection = self.connection
        bounds = {"first": self.run_ids.start, "end": self.run_ids.stop}

        def swap() -> None:
            with connection.transaction():
                self.execute(
                    "DROP TABLE {relation}; ALTER TABLE {copy} RENAME TO {relation};"
                    " ALTER TABLE {parent} ATTACH PARTITION {relation}"
                    " FOR VALUES FROM ({first}) TO ({end});"
                    " ALTER TABLE {relation} DROP CONSTRAINT in_bounds",
                    **bounds,
                )

        with _without_writers(connection, self.run_ids):
            with connection.transaction():
                act_as_owner(connection)
                # The constraint spares ATTACH a scan.
                self.execute(
                    "DROP TABLE IF EXISTS {copy}; CREATE TABLE {copy} (LIKE {parent} INCLUDING ALL,"
                    " CONSTRAINT in_bounds CHECK (run_id >= {first} AND run_id < {end}));"
                    " INSERT INTO {copy} SELECT * FROM {relation}",
                    **bounds,
                )
            refresh_statistics(connection)
            # To a snapshot from before the copy was made, the copy would look empty.
            is_swapped = _wait_for_older_transactions(connection) and self._when_unused(swap)
            self.execute("DROP TABLE IF EXISTS {copy}")
        return is_swapped

    def _when_unused(self, action: Callable[[], object]) -> bool:
        """Retries an action that needs an exclusive lock; False if that never came free."""

        def attempt() -> bool:
            self.connection.execute(f"SET lock_timeout = '{_LOCK_TIMEOUT}'")
            try:
                action()
            except errors.LockNotAvailable:
                return False
            finally:
                if not self.connection.closed:
                    self.connection.execute("RESET lock_timeout")
            return True

        return _keep_trying(attempt)


def _relations(connection: Connection) -> Iterator[_Relation]:
    present = connection.execute(
        "SELECT relname FROM pg_class WHERE relnamespace = 'tfarchive'::regnamespace"
        " AND relkind = 'r' AND pg_has_role(relowner, 'USAGE')"
    )
    owned = {name for (name,) in present}
    distributed = set()
    if citus.is_installed(connection):
        tables = connection.execute("SELECT logicalrelid::text FROM pg_dist_partition")
        distributed = {name for (name,) in tables}
    [(last_id,)] = connection.execute(
        "SELECT coalesce(pg_sequence_last_value(pg_get_serial_sequence('runs', 'run_id')), 0)"
    )
    firsts = range(0, last_id + 1, RUNS_PER_PARTITION)
    for table in (*RUN_TABLES, source_texts):
        parts: dict[str, range | None] = {table.name: None}
        for first in firsts if is_large(table) else ():
            parts[partition_name(table.name, first)] = range(first, first + RUNS_PER_PARTITION)
        for name, held in parts.items():
            if name in owned:
                yield _Relation(connection, table, name, held, name in distributed)


@contextmanager
def _without_writers(connection: Connection, run_ids: range) -> Iterator[None]:
    """Makes ingests of these runs, and upgrades, wait meanwhile."""
    with ExitStack() as locks:
        for run_id in run_ids:
            locks.enter_context(run_lock(connection, run_id))
        connection.execute("SELECT pg_advisory_lock_shared(%s)", [SCHEMA_LOCK])
        try:
            yield
        finally:
            if not connection.closed:
                connection.execute("SELECT pg_advisory_unlock_shared(%s)", [SCHEMA_LOCK])


def _wait_for_older_transactions(connection: Connection) -> bool:
    """Waits until everybody can see what this session has committed; False if time runs out."""
    [(now,)] = connection.execute("SELECT pg_current_xact_id()::text")
    return _keep_trying(lambda: not connection.execute(_OLDER_TRANSACTIONS, [now]).rowcount)


def _keep_trying(attempt: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + WAIT_SECONDS
    while not attempt():
        if time.monotonic() > deadline:
            return False
        time.sleep(_PAUSE_SECONDS)
    return True
