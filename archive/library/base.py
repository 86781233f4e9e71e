"""What every topic of the Archive class stands on: a connection, queries, and run references."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, Self

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.sql import SQL, Composed

from archive.errors import UsageError
from archive.library import references
from archive.library.references import Run, RunRef
from archive.library.rows import Row, Rows
from archive.store.analysis import outdated_runs
from archive.store.database import Connection, Database, translated_errors
from archive.store.failures import reason

Statement = str | SQL | Composed
Params = Sequence[Any] | Mapping[str, Any] | None

# FETCH and MOVE take a 32-bit count.
_MOST_ROWS = 2**31 - 1


class ArchiveBase:
    def __init__(
        self,
        db: str | Database | None = None,
        *,
        require_db: bool = False,
        home: Path | None = None,
        read_only: bool = False,
        notify: Callable[[str], None] | None = None,
    ) -> None:
        if not isinstance(db, Database):
            db = Database.resolve(db, home=home, allow_private=not require_db)
        self._database: Database | None = db
        self._read_only = read_only
        self._notify = notify
        self._open: Connection | None = None

    @classmethod
    def using(cls, connection: Connection) -> Self:
        """An archive on a connection from `Database.connect`, which stays the caller's to close."""
        archive = cls.__new__(cls)
        archive._database, archive._read_only, archive._open = None, False, connection
        return archive

    @property
    def database(self) -> Database:
        """Where the archive is. Asking does not connect."""
        if self._database is None:
            raise UsageError("This needs an archive opened by its address, not by a connection.")
        return self._database

    def resolve(self, run: RunRef, *, exact: bool = False) -> Run:
        """The run with this name or id, `latest` or `latest~N`; unless `exact`, a prefix too."""
        with self._connected() as connection:
            return references.resolve(connection, run, exact=exact)

    def analysis_notice(self) -> str | None:
        """Says which runs have an older analysis, if any has."""
        with self._connected() as connection:
            return _older_analysis_notice(connection)

    def close(self) -> None:
        if self._database is not None and self._open is not None:
            self._open.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Archive in {self._database.display if self._database else 'a lent connection'}>"

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        """The autocommit connection, opened anew if it was lost, with its errors translated."""
        if self._open is None or (self._open.closed and self._database is not None):
            self._open = self.database.connect(read_only=self._read_only)
            self._catch_up(self._open)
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

    @translated_errors()
    def _catch_up(self, connection: Connection) -> None:
        """Whoever may write brings stored runs up to date. Anyone else is told."""
        if not outdated_runs(connection):
            return
        if not self._read_only:
            from archive.derive.reanalysis import reanalyse_runs  # Slow to import.

            reanalyse_runs(connection, self._notify)
        if notice := _older_analysis_notice(connection):
            (self._notify or warnings.warn)(notice)

    @contextmanager
    def _removing(self) -> Iterator[Connection]:
        """The connection, with the room that it takes to remove rows. It does not nest."""
        server = self._database and self._database.server
        with server.making_room() if server else nullcontext(), self._connected() as connection:
            yield connection

    @contextmanager
    def _snapshot(self) -> Iterator[Connection]:
        """Queries inside see one state of the archive, whatever is being ingested. It nests."""
        with self._connected() as connection:
            if connection.info.transaction_status is not TransactionStatus.IDLE:
                yield connection
                return
            with connection.transaction():
                connection.execute(
                    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY;"
                    " SET LOCAL cursor_tuple_fraction = 1"
                )
                yield connection

    def _query(
        self,
        statement: Statement,
        params: Params = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> Rows:
        """The statement's rows. It runs once, to its end, so that `hidden` is exact."""
        check_page(limit, offset)
        if limit is None and not offset:
            with self._connected() as connection:
                # A prepared statement's generic plan cannot leave partitions out in advance.
                cursor = connection.execute(statement, params, prepare=False)
                return Rows(column_names(cursor), cursor.fetchall())
        with self._snapshot() as connection:
            return fetch_page(connection, statement, params, limit, offset)

    def _row(self, statement: Statement, params: Params = None) -> Row | None:
        rows = self._query(statement, params)
        return rows[0] if rows else None

    def _value(self, statement: Statement, params: Params = None) -> Any:
        """The first column of the first row; None without a row."""
        rows = self._query(statement, params)
        return rows.tuples[0][0] if rows else None

    def _blind_spots(self, run: Run) -> list[str]:
        """Why an inf or NaN of this run could have gone unrecorded, each with its remedy."""
        return self._doubts(run, of_health=True, of_steps=False)

    def _doubts(self, run: Run, *, of_health: bool, of_steps: bool = True) -> list[str]:
        """What could hide an inf or NaN, and what could leave steps out or number them too low."""
        caveats = self._query(
            "SELECT detail, remedy FROM run_caveats WHERE run_id = %s AND (%s AND hides_faults"
            " OR %s AND kind IN ('ring_buffer', 'uncertain_steps')) ORDER BY kind",
            [run.run_id, of_health, of_steps],
        )
        return [" ".join(filter(None, caveat)) for caveat in caveats.tuples]


def _older_analysis_notice(connection: Connection) -> str | None:
    if not (names := list(outdated_runs(connection).values())):
        return None
    return (
        f"Answers about {references.some_of(names)} are from an older analysis, until a role that"
        " may write runs `tfarchive db upgrade`."
    )


def check_page(limit: int | None, offset: int) -> None:
    if (limit or 0) < 0 or offset < 0:
        raise UsageError("A limit or an offset cannot be negative.")


def fetch_page(
    connection: Connection, statement: Statement, params: Params, limit: int | None, offset: int
) -> Rows:
    """Needs a transaction. The server counts the rows outside the page without sending them."""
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
