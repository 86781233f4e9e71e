"""Sorts PostgreSQL's failures into those worth a retry and those that need a person."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
from psycopg import errors

from archive.errors import ArchiveError, UnavailableError, UsageError

# libpq gives no SQLSTATE for a failed connection, so only its words tell a refusal from an outage.
_REFUSAL = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf|permission denied for"
    r'|(role|database) ".*" does not exist|not permitted to log in|invalid \w+ value'
    r"|no such (database|user)|unsupported startup parameter"  # PgBouncer's.
)

# By SQLSTATE: the setting behind each of the server's time limits, and what it did.
_TIME_LIMITS = {
    "57014": ("statement_timeout", "stopped a statement that ran"),
    "55P03": ("lock_timeout", "stopped a statement that waited for a lock"),
    "25P04": ("transaction_timeout", "ended a transaction that ran"),
    "25P03": ("idle_in_transaction_session_timeout", "ended a transaction that was idle"),
    "57P05": ("idle_session_timeout", "closed a connection that was idle"),
}
# The error that ends a session may arrive between statements, and then has only its text.
_STATES_BY_MESSAGE = {
    "due to transaction timeout": "25P04",
    "due to idle-in-transaction timeout": "25P03",
    "due to idle-session timeout": "57P05",
}


class TimeLimitError(UsageError):
    """The server enforced one of its time limits, as it would on a retry."""


@contextmanager
def translated_errors() -> Iterator[None]:
    """Raises an outage as UnavailableError and a lack of rights or time as UsageError.

    Any other database error passes through. `@translated_errors()` works as a decorator.
    """
    try:
        yield
    except psycopg.Error as error:
        if translated := _translate(error):
            raise translated from error
        raise


def _translate(error: psycopg.Error) -> ArchiveError | None:
    if limit := time_limit(error):
        setting, event = limit
        return TimeLimitError(
            f"The database {event} for longer than its {setting} allows. To lift that limit for"
            f" your role, run ALTER ROLE CURRENT_USER SET {setting} = 0."
        )
    if isinstance(error, errors.InsufficientPrivilege | errors.ReadOnlySqlTransaction):
        return UsageError(f"The database does not allow this: {reason(error)}.")
    if isinstance(error, errors.DiskFull):
        return UnavailableError(
            f"The database's disk is full, so free some space and try again: {reason(error)}."
        )
    if not isinstance(error, psycopg.OperationalError | errors.IoError):
        return None
    if error.sqlstate is None and _REFUSAL.search(str(error)):
        return UsageError(f"The database refused the connection: {reason(error)}.")
    if "statement pooling mode" in str(error):
        return UsageError(
            "The database is behind a pooler in statement mode, which allows no transactions:"
            " connect to PostgreSQL directly, or through a pool in session mode."
        )
    if (error.sqlstate or "").startswith("54"):  # A limit of PostgreSQL's: no retry helps.
        return UsageError(f"The database cannot do this: {reason(error)}.")
    return UnavailableError(f"The database is unavailable: {reason(error)}.")


def time_limit(error: psycopg.Error) -> tuple[str, str] | None:
    """Names the time limit that caused the error, if one did, and says what it did."""
    if error.sqlstate is None:
        state = next(
            (state for words, state in _STATES_BY_MESSAGE.items() if words in str(error)), ""
        )
        return _TIME_LIMITS.get(state)
    # A cancellation by hand and NOWAIT share their codes with the first two.
    if re.search("due to user request|could not obtain lock", reason(error)):
        return None
    return _TIME_LIMITS.get(error.sqlstate)


def reason(error: psycopg.Error) -> str:
    """Gives the cause alone, on one line."""
    text = error.diag.message_primary or str(error).strip().partition("\n")[0]
    words = text.removeprefix("connection failed: ").replace("FATAL:", "").split()
    return " ".join(words).rstrip(".")
