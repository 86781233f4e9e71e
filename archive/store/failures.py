"""Sorts PostgreSQL's failures into those worth a retry and those that need a person."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
from psycopg import errors

from archive.errors import UnavailableError, UsageError

# libpq gives no SQLSTATE for a failed connection, so only its words tell a refusal from an outage.
_REFUSAL = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf|permission denied for"
    r'|(role|database) ".*" does not exist|not permitted to log in|invalid \w+ value'
)


@contextmanager
def translated_errors() -> Iterator[None]:
    """Raises an outage as UnavailableError and a lack of rights as UsageError.

    Any other database error passes through. `@translated_errors()` works as a decorator.
    """
    try:
        yield
    except (errors.InsufficientPrivilege, errors.ReadOnlySqlTransaction) as error:
        raise UsageError(f"The database does not allow this: {reason(error)}.") from error
    except errors.DiskFull as error:
        raise UnavailableError(
            f"The database's disk is full, so free some space and try again: {reason(error)}."
        ) from error
    except psycopg.OperationalError as error:
        if error.sqlstate is None and _REFUSAL.search(str(error)):
            raise UsageError(f"The database refused the connection: {reason(error)}.") from error
        if (error.sqlstate or "").startswith("54"):  # A limit of PostgreSQL's: no retry helps.
            raise UsageError(f"The database cannot do this: {reason(error)}.") from error
        raise UnavailableError(f"The database is unavailable: {reason(error)}.") from error
    except (errors.IdleInTransactionSessionTimeout, errors.IoError) as error:
        raise UnavailableError(f"The database is unavailable: {reason(error)}.") from error


def reason(error: psycopg.Error) -> str:
    """The cause alone, on one line."""
    text = error.diag.message_primary or str(error).strip().partition("\n")[0]
    return " ".join(text.removeprefix("connection failed: ").replace("FATAL:", "").split()).rstrip(
        "."
    )
