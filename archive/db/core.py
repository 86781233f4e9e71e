"""SQLAlchemy on the archive's own connections, where COPY can join its transactions."""

from collections.abc import Callable
from typing import Any

import psycopg
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from archive.db.connections import Connection

DIALECT: sa.Dialect = postgresql.psycopg.dialect()  # type: ignore[no-untyped-call]


def compiled(statement: sa.ClauseElement) -> tuple[str, dict[str, Any]]:
    """Gives a statement's SQL and its parameters."""
    result = statement.compile(dialect=DIALECT, compile_kwargs={"render_postcompile": True})
    return str(result), dict(result.params or {})


def execute(connection: Connection, statement: sa.ClauseElement) -> psycopg.Cursor[tuple[Any, ...]]:
    # A prepared statement's generic plan cannot leave partitions out in advance.
    return connection.execute(*compiled(statement), prepare=False)


def create_engine(connect: Callable[[], Connection], **options: Any) -> sa.Engine:
    """Makes an engine that gets its connections from `connect`, and so never holds a password."""

    def creator() -> Connection:
        connection = connect()
        connection.autocommit = False
        # A prepared statement's generic plan cannot leave partitions out in advance.
        connection.prepare_threshold = None
        return connection

    return sa.create_engine("postgresql+psycopg://", creator=creator, **options)
