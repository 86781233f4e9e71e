"""The connection that every question is asked on, and the ways to query it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.sql import SQL, Composed

from archive.db.database import Connection, Database, translated_errors
from archive.db.failures import reason
from archive.db.rows import Row, Rows
from archive.db.server import PrivateServer
from archive.errors import UsageError

if TYPE_CHECKING:
    import sqlalchemy as sa

Statement = str | SQL | Composed
Params = Sequence[Any] | Mapping[str, Any] | None

# FETCH and MOVE take a 32-bit count.
_MOST_ROWS = 2**31 - 1


class Client:
    """Runs queries on one connection, which it opens on first use and again if it is lost.

    Given a connection in place of a database, it uses that one and never closes it. `notify` hears
    what the user should know meanwhile.
    """

    def __init__(
        self,
        target: Database | Connection,
        *,
        is_read_only: bool = False,
        notify: Callable[[str], None] | None = None,
        on_connect: Callable[["Client"], None] = lambda client: None,
    ) -> None:
        self._database = target if isinstance(target, Database) else None
        self._open = None if isinstance(target, Database) else target
        self.is_read_only = is_read_only
        self.notify = notify
        self._on_connect = on_connect

    @property
    def database(self) -> Database:
        """Where the archive is. Asking does not connect."""
        if self._database is None:
            raise UsageError("This needs an archive opened by its address, not by a connection.")
        return self._database

    @property
    def place(self) -> str:
        return self._database.display if self._database else "a lent connection"

    @property
    def server(self) -> PrivateServer | None:
        """The private server, if that is where the archive is."""
        return self._database.server if self._database else None

    @cached_property
    def engine(self) -> "sa.Engine":
        """A SQLAlchemy engine, whose connections are prepared as this client's own is."""
        from archive.db.core import create_engine  # SQLAlchemy is slow to import.

        database = self.database

        def connect() -> Connection:
            with ExitStack() as on_failure:
                connection = on_failure.enter_context(database.connect(read_only=self.is_read_only))
                self._on_connect(
                    Client(connection, is_read_only=self.is_read_only, notify=self.notify)
                )
                on_failure.pop_all()
            return connection

        return create_engine(connect, pool_pre_ping=True)

    def close(self) -> None:
        if "engine" in vars(self):
            self.engine.dispose()
        if self._database is not None and self._open is not None:
            self._open.close()

    @contextmanager
    def connected(self) -> Iterator[Connection]:
        """Yields the autocommit connection, reopened if it was lost, and translates its errors."""
        if self._open is None or (self._open.closed and self._database is not None):
            self._open = self.database.connect(read_only=self.is_read_only)
            self._on_connect(self)
        cause = self._database.naming_a_full_disk() if self._database else nullcontext()
        try:
            with translated_errors(), cause:
                yield self._open
        except (psycopg.errors.NoDataFound, psycopg.errors.RaiseException) as error:
            raise UsageError(f"{reason(error)}.") from error  # Our own functions' RAISE.
        except psycopg.DataError as error:
            raise UsageError(f"A value cannot be used: {reason(error)}.") from error
        except UnicodeEncodeError as error:
            raise UsageError("An argument is not valid UTF-8 text.") from error

    @contextmanager
    def making_room(self) -> Iterator[Connection]:
        """Yields the connection, with the disk space to remove rows. It does not nest."""
        server = self.server
        if server and server.disk.is_full():
            self.close()  # The server may crash and restart before there is room.
        with server.making_room() if server else nullcontext(), self.connected() as connection:
            yield connection

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """Lets the queries inside see one state of the archive, despite any ingest. It nests."""
        with self.connected() as connection:
            if connection.info.transaction_status is not TransactionStatus.IDLE:
                yield connection
                return
            with connection.transaction():
                connection.execute(
                    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY;"
                    " SET LOCAL cursor_tuple_fraction = 1"
                )
                yield connection

    def query(
        self,
        statement: Statement,
        params: Params = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> Rows:
        """Fetches the statement's rows. It runs once, to its end, so that `hidden` is exact."""
        check_page(limit, offset)
        if limit is None and not offset:
            with self.connected() as connection:
                # A prepared statement's generic plan cannot leave partitions out in advance.
                cursor = connection.execute(statement, params, prepare=False)
                return Rows(column_names(cursor), cursor.fetchall())
        with self.snapshot() as connection:
            return fetch_page(connection, statement, params, limit, offset)

    def row(self, statement: Statement, params: Params = None) -> Row | None:
        rows = self.query(statement, params)
        return rows[0] if rows else None

    def value(self, statement: Statement, params: Params = None) -> Any:
        """The first column of the first row; None without a row."""
        rows = self.query(statement, params)
        return rows.tuples[0][0] if rows else None


def check_page(limit: int | None, offset: int) -> None:
    if (limit or 0) < 0 or offset < 0:
        raise UsageError("A limit or an offset cannot be negative.")


def fetch_page(
    connection: Connection, statement: Statement, params: Params, limit: int | None, offset: int
) -> Rows:
    """Fetches a page of rows, in the open transaction. The rest are counted, and not sent."""
    with connection.cursor("page", scrollable=False) as cursor:
        cursor.execute(statement, params)
        if offset:
            cursor.scroll(min(offset, _MOST_ROWS))
        if limit is None:
            return Rows(column_names(cursor), cursor.fetchall())
        tuples = cursor.fetchmany(min(limit, _MOST_ROWS)) if limit else []
        hidden = connection.execute("MOVE FORWARD ALL IN page", prepare=False).rowcount
        return Rows(column_names(cursor), tuples, hidden=hidden)


def column_names(cursor: psycopg.Cursor[Any]) -> list[str]:
    return [column.name for column in cursor.description or ()]
