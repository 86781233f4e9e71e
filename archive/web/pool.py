"""Read-only, time-limited connections, shared between requests."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from fastapi import Depends, Request
from psycopg_pool import ConnectionPool, PoolTimeout

from archive import Archive, UnavailableError
from archive.store.database import Connection, Database

_MOST_REQUESTS = 8
_WAIT_SECONDS = 5.0


class ArchivePool:
    def __init__(self, database: Database, query_seconds: float) -> None:
        self.query_seconds = query_seconds
        self.turns = asyncio.Semaphore(_MOST_REQUESTS)

        class Prepared(Connection):
            @classmethod
            def connect(cls, *_: Any, **__: Any) -> Any:
                connection = database.connect(read_only=True)
                milliseconds = str(max(1, round(query_seconds * 1000)))
                connection.execute(
                    "SELECT set_config('statement_timeout', %s, false)", [milliseconds]
                )
                return connection

        # A short reconnect_timeout keeps the pool's back-off from outlasting an outage.
        self._pool: ConnectionPool[Connection] = ConnectionPool(
            connection_class=Prepared,
            min_size=0,
            max_size=_MOST_REQUESTS + 1,  # The health route never waits for a turn.
            timeout=_WAIT_SECONDS,
            reconnect_timeout=_WAIT_SECONDS,
            check=self._check,
            open=False,
        )

    def __enter__(self) -> "ArchivePool":
        self._pool.open()
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()

    @contextmanager
    def archive(self) -> Iterator[Archive]:
        try:
            connection = self._pool.getconn()
        except PoolTimeout:
            raise UnavailableError("The database cannot be reached.") from None
        try:
            yield Archive.using(connection)
        finally:
            self._pool.putconn(connection)

    def _check(self, connection: Connection) -> None:
        """One lost connection means a restart, so the idle ones are weeded out at once."""
        try:
            ConnectionPool.check_connection(connection)
        except Exception:
            self._pool.check()
            raise


async def _turn(request: Request) -> AsyncIterator[None]:
    """Requests that waited in threads could take them all from those that have a connection."""
    async with request.app.state.pool.turns:
        yield


def _borrow(request: Request, _: Annotated[None, Depends(_turn)]) -> Iterator[Archive]:
    with request.app.state.pool.archive() as archive:
        yield archive


Borrowed = Annotated[Archive, Depends(_borrow)]
