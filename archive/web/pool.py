"""Read-only, time-limited connections, shared between requests."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from fastapi import Depends, Request
from psycopg_pool import ConnectionPool, PoolTimeout

from archive import Archive, UnavailableError
from archive.store.database import Connection, Database

_MOST_CONNECTIONS = 8
_WAIT_SECONDS = 5.0


class ArchivePool:
    def __init__(self, database: Database, query_seconds: float) -> None:
        self.query_seconds = query_seconds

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
            max_size=_MOST_CONNECTIONS,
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
            raise UnavailableError("The database cannot be reached, or is very busy.") from None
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


def _borrow(request: Request) -> Iterator[Archive]:
    with request.app.state.pool.archive() as archive:
        yield archive


Borrowed = Annotated[Archive, Depends(_borrow)]
