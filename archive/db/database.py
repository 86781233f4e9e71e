"""Which database to use, and connections to it that are ready for work."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.errors import ConnectionTimeout

from archive.db.connections import ArchiveConnection, Connection, KeepWaiting, require_own_session
from archive.db.failures import translated_errors
from archive.db.schema import ExpectedSchema, SchemaState, expected_schema, schema_state
from archive.db.server import PrivateServer, default_home
from archive.db.server.programs import OLDEST_NAME, OLDEST_VERSION
from archive.db.urls import format_url, parse_url, without_secrets
from archive.errors import UsageError

__all__ = ["Connection", "Database", "translated_errors"]

# A lost connection is raised anyway, and psycopg's remarks on it would spoil a JSON log.
logging.getLogger("psycopg").addHandler(logging.NullHandler())

# The URL overrides these. Keepalives notice a vanished server in about a minute.
_CONNECTION_DEFAULTS = {
    "fallback_application_name": "tfarchive",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
}
_CONNECT_TIMEOUT_SECONDS = "10"


@dataclass(frozen=True, repr=False)
class Database:
    """The address of an archive. It holds no connection, so it can be sent to another process."""

    _target: str | PrivateServer

    @classmethod
    def resolve(
        cls, url: str | None = None, *, home: str | Path | None = None, allow_private: bool = True
    ) -> Self:
        """Chooses `url`, else TFARCHIVE_DB, else the private server in `home` or TFARCHIVE_HOME."""
        source = "The database URL" if url is not None else "TFARCHIVE_DB"
        url = url if url is not None else os.environ.get("TFARCHIVE_DB")
        if url is not None:
            if not url.strip():
                raise UsageError(
                    f"{source} is empty: give a URL, or leave it unset to use the private server."
                )
            return cls(make_conninfo("", **parse_url(url)))
        if not allow_private or _is_switched_on("TFARCHIVE_REQUIRE_DB"):
            raise UsageError(
                "No database is given and the private server is forbidden"
                " (--require-db, TFARCHIVE_REQUIRE_DB): pass --db or set TFARCHIVE_DB."
            )
        return cls(PrivateServer(Path(home or default_home()).expanduser().resolve()))

    @property
    def server(self) -> PrivateServer | None:
        """The private server, if that is where the archive is."""
        return self._target if isinstance(self._target, PrivateServer) else None

    @property
    def is_private(self) -> bool:
        return self.server is not None

    @property
    def conninfo(self) -> str:
        """The connection string for libpq. It may hold a password, so never show it."""
        return self._target if isinstance(self._target, str) else self._target.conninfo()

    @property
    def display(self) -> str:
        """Names the database for a person, without any password."""
        if self.server:
            return f"the private server in {self.server.home}"
        return format_url(without_secrets(parse_url(self.conninfo)))

    def __repr__(self) -> str:
        return f"<Database {self.display}>"

    @translated_errors()
    def connect(
        self,
        *,
        read_only: bool = False,
        own_session: bool = False,
        statement_seconds: float | None = None,
        keep_waiting: KeepWaiting | None = None,
    ) -> ArchiveConnection:
        """Opens an autocommit connection to an archive whose schema suits this code.

        `own_session` refuses a pooler in transaction mode at once, for work that will need locks.
        """
        connection = self.connect_unchecked(keep_waiting)
        try:
            if own_session:
                require_own_session(connection)
            if schema_state(connection).needs_upgrade(may_upgrade=self.is_private):
                connection.close()  # A pooler may have no second one for the upgrade.
                self.upgrade(only_if_empty=not self.is_private)
                connection = self.connect(own_session=own_session, keep_waiting=keep_waiting)
            if read_only:
                connection.apply(default_transaction_read_only="on")
                connection.read_only = True
            if statement_seconds is not None:
                connection.apply(statement_timeout=str(max(1, round(statement_seconds * 1000))))
        except BaseException:
            connection.close()
            raise
        return connection

    @translated_errors()
    def upgrade(
        self, expected: ExpectedSchema | None = None, *, only_if_empty: bool = False
    ) -> SchemaState:
        """Brings the schema up to date, wholly or not at all, and returns its earlier state."""
        from archive.db.migration import upgrade_schema  # SQLAlchemy is slow to import.

        expected = expected or expected_schema()
        return upgrade_schema(self.connect_unchecked, expected, only_if_empty=only_if_empty)

    @contextmanager
    def naming_a_full_disk(self) -> Iterator[None]:
        """Blames a failure on the private server's disk if it is full: clients are not told."""
        try:
            yield
        except psycopg.OperationalError as error:
            if self.server and self.server.disk.is_full():
                raise self.server.disk.full_error() from error
            raise

    def connect_to_add(self) -> Connection:
        """Opens a session for ingest, which is refused while the private server's disk is full."""
        connection = self.connect(own_session=True)
        if self.server and self.server.disk.lacks_room():
            connection.close()
            raise self.server.disk.full_error()
        return connection

    @translated_errors()
    def connect_unchecked(self, keep_waiting: KeepWaiting | None = None) -> ArchiveConnection:
        """Opens a connection whatever the state of the schema, for inspecting or upgrading it."""
        connection = self.server.connect(self._open) if self.server else self._open()
        try:
            _check_server(connection)
            connection.keep_waiting = keep_waiting
            connection.set_up(self._open)
        except BaseException:
            connection.close()
            raise
        return connection

    def answers_within(self, seconds: int) -> bool:
        """Whether a new client is answered in time. A refusal is an answer too."""
        try:
            self._open(connect_timeout=seconds).close()
        except psycopg.OperationalError as error:
            return not isinstance(error, ConnectionTimeout)
        return True

    def _open(self, **overrides: Any) -> ArchiveConnection:
        timeout = os.environ.get("PGCONNECT_TIMEOUT", _CONNECT_TIMEOUT_SECONDS)
        defaults = make_conninfo("", connect_timeout=timeout, **_CONNECTION_DEFAULTS)
        try:
            # Of two values for one key, libpq takes the later.
            return ArchiveConnection.connect(
                f"{defaults} {self.conninfo}", autocommit=True, client_encoding="UTF8", **overrides
            )
        except psycopg.ProgrammingError as error:
            raise UsageError(f"The database URL has a bad setting: {error}.") from None


def _check_server(connection: Connection) -> None:
    major, minor = divmod(connection.info.server_version, 10_000)
    if (major, minor) < OLDEST_VERSION:
        raise UsageError(
            f"The server runs PostgreSQL {major}.{minor}; tfarchive needs {OLDEST_NAME} or later."
        )
    encoding = connection.info.parameter_status("server_encoding")
    if encoding != "UTF8":
        raise UsageError(
            f"The database's encoding is {encoding}, and tfarchive needs UTF8:"
            " make one with CREATE DATABASE ... ENCODING 'UTF8' TEMPLATE template0."
        )


def _is_switched_on(variable: str) -> bool:
    """Reads a switch. All but a plain no is yes, so that a misspelt safeguard still guards."""
    return os.environ.get(variable, "").strip().lower() not in ("", "0", "false", "no", "off")
