"""Read-only, time-limited connections, shared between requests. No wait is endless."""

import asyncio
import math
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any
from weakref import WeakSet

import psycopg
from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from psycopg_pool import ConnectionPool, PoolTimeout

from archive import Archive, UnavailableError
from archive.api import client_of
from archive.db.connections import ArchiveConnection
from archive.db.database import Database
from archive.ingest.catching_up import older_analysis_notice
from archive.web import links
from archive.web.rendering import analysis_notice

_MOST_REQUESTS = 8
# How long a request waits for a working connection.
_WAIT_SECONDS = 5.0
# How long the database may take over something that costs it nothing.
_ANSWER_SECONDS = 3
# While a query is silent, the database is asked this often whether it still answers.
_PROBE_INTERVAL_SECONDS = 2.0

_UNREACHABLE = "The database cannot be reached."


class ArchivePool:
    """Lends out archives on working connections, or raises UnavailableError."""

    def __init__(self, database: Database, query_seconds: float) -> None:
        self.query_seconds = query_seconds
        self.slots = asyncio.Semaphore(_MOST_REQUESTS)
        self.unreachable_at = -math.inf
        self._database = database
        self._probing = threading.Lock()
        self._probed_at = -math.inf
        self._did_answer = True
        # The connections that were opened since one was last found dead.
        self._trusted: WeakSet[ArchiveConnection] = WeakSet()
        connect = self._connect

        # The pool has no other hook for opening a connection.
        class PooledConnection(ArchiveConnection):
            @classmethod
            def connect(cls, *_: Any, **__: Any) -> Any:
                return connect()

        # A short reconnect_timeout keeps the pool's back-off from outlasting an outage.
        self._pool: ConnectionPool[ArchiveConnection] = ConnectionPool(
            connection_class=PooledConnection,
            min_size=0,
            max_size=_MOST_REQUESTS + 1,  # The health route never waits for a slot.
            reconnect_timeout=_WAIT_SECONDS,
            open=False,
        )

    def __enter__(self) -> "ArchivePool":
        self._pool.open()
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close(timeout=0.2)  # A thread may be stuck connecting.

    @contextmanager
    def archive(self) -> Iterator[Archive]:
        connection = self._working_connection()
        try:
            yield Archive.using(connection)
        finally:
            self._pool.putconn(connection)

    def _connect(self) -> ArchiveConnection:
        connection = self._database.connect(
            read_only=True, statement_seconds=self.query_seconds, keep_waiting=self._may_yet_answer
        )
        self._trusted.add(connection)
        return connection

    def _working_connection(self) -> ArchiveConnection:
        deadline = time.monotonic() + _WAIT_SECONDS
        with suppress(PoolTimeout):
            while (seconds_left := deadline - time.monotonic()) > 0:
                connection = self._pool.getconn(seconds_left)
                if connection in self._trusted and self._works(connection):
                    return connection
                connection.close()
                self._pool.putconn(connection)
        self.unreachable_at = time.monotonic()
        raise UnavailableError(_UNREACHABLE)

    def _works(self, connection: ArchiveConnection) -> bool:
        """Tries a connection. A dead one suggests an outage, so the others are dropped untried."""
        connection.keep_waiting = lambda silent_seconds: silent_seconds < _ANSWER_SECONDS
        try:
            connection.execute("")
        except psycopg.Error:
            self._trusted = WeakSet()
            return False
        connection.keep_waiting = self._may_yet_answer
        return True

    def _may_yet_answer(self, silent_seconds: float) -> bool:
        """Tells a slow query from a frozen database, which cannot enforce its own time limit."""
        if self._pool.closed or silent_seconds > self.query_seconds + _ANSWER_SECONDS:
            return False
        if silent_seconds < _PROBE_INTERVAL_SECONDS:
            return True
        with self._probing:
            if time.monotonic() - self._probed_at > _PROBE_INTERVAL_SECONDS:
                self._did_answer = self._database.answers_within(_ANSWER_SECONDS)
                self._probed_at = time.monotonic()
                if not self._did_answer:
                    self.unreachable_at = self._probed_at
            return self._did_answer


async def _wait_for_slot(request: Request) -> AsyncIterator[None]:
    """Queues a request outside the threads, which those that have a connection need."""
    pool: ArchivePool = request.app.state.pool
    arrived_at = time.monotonic()
    async with pool.slots:
        # Otherwise a queue would wait out the same outage eight requests at a time.
        if pool.unreachable_at > arrived_at:
            raise UnavailableError(_UNREACHABLE)
        yield


def _borrow(request: Request, _: Annotated[None, Depends(_wait_for_slot)]) -> Iterator[Archive]:
    with request.app.state.pool.archive() as archive:
        yield archive


async def _with_context(archive: Annotated[Archive, Depends(_borrow)]) -> Archive:
    """Sets the request's context variables, which would be lost if set in a thread."""
    db = client_of(archive)
    links.lookups.set(links.Lookups(db))
    analysis_notice.set(await run_in_threadpool(older_analysis_notice, db))
    return archive


Borrowed = Annotated[Archive, Depends(_with_context)]
