"""Advisory locks that keep writers of one run apart. Readers take none."""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from archive.db import citus
from archive.db.connections import Connection, require_own_session
from archive.errors import UnavailableError

# First keys of PostgreSQL's two-key advisory locks: "tfa" and one more byte.
_RUN = 0x74666172
_REGISTRY = 0x74666167
_SOURCE_TEXTS = 0x74666174
_VERDICTS = 0x74666176

# In the one-key space of advisory locks: "tfaschem".
SCHEMA_LOCK = 0x7466_6173_6368_656D

_LOCK_TIMEOUT = "30s"


@contextmanager
def run_lock(connection: Connection, run_id: int) -> Iterator[None]:
    """Locks a run, across transactions, for whoever adds to it or takes from it.

    The server releases it with the connection, so a writer that lost its lock cannot write.
    """
    require_own_session(connection)
    connection.execute("SELECT pg_advisory_lock(%s, %s)", [_RUN, run_id])
    try:
        citus.await_commits(connection, run_id)
        yield
    finally:
        if connection.info.transaction_status is psycopg.pq.TransactionStatus.IDLE:
            connection.execute("SELECT pg_advisory_unlock(%s, %s)", [_RUN, run_id])


@contextmanager
def registry_transaction(connection: Connection) -> Iterator[None]:
    """Opens a short transaction in which nobody else names, identifies or removes a run."""
    with connection.transaction():
        connection.execute("SELECT pg_advisory_xact_lock(%s, 0)", [_REGISTRY])
        yield


@contextmanager
def verdict_transaction(connection: Connection) -> Iterator[None]:
    """Opens a transaction in which nobody else stores a verdict."""
    with connection.transaction():
        connection.execute("SELECT pg_advisory_xact_lock(%s, 0)", [_VERDICTS])
        yield


@contextmanager
def brief_lock_waits(connection: Connection) -> Iterator[None]:
    """Limits waits for locks until the transaction ends, since later queries queue behind them.

    The limit is ours and not the server's, so reaching it is worth a retry.
    """
    connection.execute(f"SET LOCAL lock_timeout = '{_LOCK_TIMEOUT}'")
    try:
        yield
    except psycopg.errors.LockNotAvailable as error:
        raise UnavailableError(
            "A long query or ingest holds a table or view that must change: try again when it ends."
        ) from error


def schema_lock(connection: Connection) -> None:
    """Keeps anybody else from changing the schema until the transaction ends."""
    connection.execute("SELECT pg_advisory_xact_lock(%s)", [SCHEMA_LOCK])


def source_text_lock(connection: Connection) -> None:
    """Locks the source texts, which runs share, until the transaction ends."""
    connection.execute("SELECT pg_advisory_xact_lock(%s, 0)", [_SOURCE_TEXTS])
