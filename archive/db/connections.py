"""A connection that applies our settings, directly or through a pooler, and can stop waiting.

A pooler in transaction mode lends one server session to many clients in turn. So behind any pooler,
every statement runs in a transaction that sets what it needs and leaves nothing behind. Only work
that needs the session itself asks whether the session is ours, with `require_own_session`.
"""

import os
import socket
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, Self, TypeVar

import psycopg
from psycopg import errors, sql
from psycopg.pq import TransactionStatus
from psycopg.transaction import OutOfOrderTransactionNesting

from archive.errors import UsageError

T = TypeVar("T")

Connection = psycopg.Connection[tuple[Any, ...]]

KeepWaiting = Callable[[float], bool]
"""Given the seconds for which the server has been silent, says whether to wait on."""

_SETTINGS = {
    "search_path": "tfarchive",
    "TimeZone": "UTC",
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "extra_float_digits": "1",
    "standard_conforming_strings": "on",
    "jit": "off",
    # Our transactions wait for files, object stores and slow readers of a pipe.
    "idle_in_transaction_session_timeout": "0",
}

# The server's own keepalives free the locks of a client whose machine has vanished.
_SESSION_SETTINGS = {
    "default_transaction_isolation": "read committed",
    "tcp_keepalives_idle": "30",
    "tcp_keepalives_interval": "10",
    "tcp_keepalives_count": "3",
}

# The system may grant less.
_SEND_BUFFER_BYTES = 4 << 20

_PREPARE_THRESHOLD = 5  # psycopg's default.

# On a busy pooler, one round could look like session mode by chance.
_PROBE_ROUNDS = 10
_PROBE_WAIT_SECONDS = 0.5


class NoAnswer(psycopg.OperationalError):
    """The server was silent for too long, and the connection has been closed."""


class ArchiveConnection(Connection):
    """A connection that carries our settings, and gives up when `keep_waiting` says so."""

    keep_waiting: KeepWaiting | None = None
    _settings: Mapping[str, str] = _SETTINGS
    _is_scoped = False
    """Whether settings are applied to each transaction, and not to the session."""
    _is_known_shared = False

    def set_up(self, open_another: Callable[[], Self]) -> None:
        """Applies our usual settings. `open_another` makes a second connection like this one."""
        self._open_another = open_another
        self._widen_socket()
        # A pooler greets its clients with a process id of its own invention.
        if self._backend_pid() == self.info.backend_pid:
            self._set_for_session()
        else:
            self._is_scoped = True
            self.cursor_factory = _ScopedCursor
            self.prepare_threshold = None
            self.isolation_level = psycopg.IsolationLevel.READ_COMMITTED

    def apply(self, **settings: str) -> None:
        """Makes these settings hold for all later transactions."""
        if settings.items() <= self._settings.items():
            return
        self._settings = {**self._settings, **settings}
        if not self._is_scoped:
            self.execute(_set_commands("SESSION", settings))

    def has_own_session(self) -> bool:
        """Whether the server's session is ours alone. It can tell only between transactions."""
        if self._is_scoped and not self._is_known_shared and self._is_idle():
            self._is_known_shared = self._shares_backends()
            if not self._is_known_shared:
                self._is_scoped = False
                self.cursor_factory = psycopg.Cursor
                self.prepare_threshold = _PREPARE_THRESHOLD
                self._set_for_session()
        return not self._is_scoped

    def cursor(self, *args: Any, **kwargs: Any) -> Any:
        """Makes a cursor. Without autocommit, its transaction gets our settings first."""
        if self._is_scoped and not self.autocommit and self._is_idle():
            psycopg.Cursor(self).execute(_set_commands("LOCAL", self._settings))
        return super().cursor(*args, **kwargs)

    @contextmanager
    def transaction(
        self, savepoint_name: str | None = None, force_rollback: bool = False
    ) -> Iterator[psycopg.Transaction]:
        needs_settings = self._is_scoped and self._is_idle()
        try:
            with super().transaction(savepoint_name, force_rollback) as transaction:
                if needs_settings:
                    self.execute(_set_commands("LOCAL", self._settings))
                yield transaction
        except OutOfOrderTransactionNesting as error:
            # psycopg loses count when a savepoint fails to begin, and hides why with this.
            self.pgconn.finish()
            raise error.__context__ or error from None

    def wait(self, gen: Generator[Any, Any, T], *args: Any, **kwargs: Any) -> T:
        """Waits for an answer of the server. psycopg has no time limit of its own for that."""
        try:
            watched = _with_timeout(gen, self.keep_waiting) if self.keep_waiting else gen
            return super().wait(watched, *args, **kwargs)
        except NoAnswer:
            self.pgconn.finish()
            raise

    def _widen_socket(self) -> None:
        """Lets the server go on with a COPY while we decode. TCP sizes its own buffer."""
        if self.info.host.startswith(("/", "@")):
            with suppress(OSError), socket.socket(fileno=os.dup(self.fileno())) as ours:
                ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)

    def _is_idle(self) -> bool:
        return self.pgconn.transaction_status == TransactionStatus.IDLE

    def _set_for_session(self) -> None:
        self.execute(_set_commands("SESSION", {**_SESSION_SETTINGS, **self._settings}))

    def _backend_pid(self) -> int:
        [(pid,)] = psycopg.Cursor(self).execute("SELECT pg_backend_pid()", prepare=False)
        return int(pid)

    def _shares_backends(self) -> bool:
        """Detects transaction mode by taking turns with a second client: a pooler does not tell.

        In session mode, each of the two keeps a backend of its own. If the pool is full, the second
        goes on waiting while the first is answered, which transaction mode would not allow.
        """
        ours: set[int] = set()
        theirs: set[int] = set()

        def overtake(silent_seconds: float) -> bool:
            ours.add(self._backend_pid())
            return silent_seconds < _PROBE_WAIT_SECONDS

        def is_mixed() -> bool:
            return len(ours) > 1 or len(theirs) > 1 or bool(ours & theirs)

        ours.add(self._backend_pid())
        with suppress(NoAnswer, errors.ConnectionTimeout), self._open_another() as other:
            other.keep_waiting = overtake
            for _ in range(_PROBE_ROUNDS):
                ours.add(self._backend_pid())
                theirs.add(other._backend_pid())
                ours.add(self._backend_pid())
                if is_mixed():
                    break
        ours.add(self._backend_pid())
        return is_mixed()


def require_own_session(connection: Connection) -> None:
    """Refuses a shared session. Call it before any lock or setting that outlasts a transaction."""
    if not isinstance(connection, ArchiveConnection):
        return
    if not connection.has_own_session():
        raise UsageError(
            "This needs locks that outlast a transaction, and the database is behind a pooler in"
            " transaction mode: connect to PostgreSQL directly, or through a pool in session mode."
        )
    # The locks would go with the session, which is idle while we wait for files or workers.
    connection.apply(idle_session_timeout="0")


class _ScopedCursor(psycopg.Cursor[Any]):
    """Gives a statement that comes outside any transaction one of its own."""

    def execute(self, *args: Any, **kwargs: Any) -> Self:
        with self._in_transaction():
            return super().execute(*args, **kwargs)

    def executemany(self, *args: Any, **kwargs: Any) -> None:
        with self._in_transaction():
            super().executemany(*args, **kwargs)

    @contextmanager
    def copy(self, *args: Any, **kwargs: Any) -> Iterator[psycopg.Copy]:
        with self._in_transaction(), super().copy(*args, **kwargs) as copy:
            yield copy

    def _in_transaction(self) -> AbstractContextManager[object]:
        is_idle = self.connection.pgconn.transaction_status == TransactionStatus.IDLE
        return self.connection.transaction() if is_idle else nullcontext()


def _set_commands(scope: str, settings: Mapping[str, str]) -> sql.Composed:
    """Builds SET commands, which SET TRANSACTION can follow: set_config() takes a snapshot."""
    command = sql.SQL(f"SET {scope} {{}} = {{}}")
    return sql.SQL("; ").join(
        command.format(sql.Identifier(name), value) for name, value in settings.items()
    )


def _with_timeout(
    operation: Generator[Any, Any, T], keep_waiting: KeepWaiting
) -> Generator[Any, Any, T]:
    """Relays one of psycopg's operations, which is resumed ten times a second while it waits."""
    heard_at = time.monotonic()
    try:
        awaited = next(operation)
        while True:
            if ready := (yield awaited):
                heard_at = time.monotonic()
            elif not keep_waiting(time.monotonic() - heard_at):
                raise NoAnswer(f"it gave no answer for {time.monotonic() - heard_at:.0f} s")
            awaited = operation.send(ready)
    except StopIteration as end:
        result: T = end.value
        return result
