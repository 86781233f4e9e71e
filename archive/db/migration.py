"""Runs Alembic inside a transaction that the caller has opened, and will commit."""

from pathlib import Path
from typing import Any

import psycopg
import sqlalchemy
from alembic import command
from alembic.config import Config
from sqlalchemy.exc import DBAPIError
from sqlalchemy.pool import StaticPool


def migrate(connection: psycopg.Connection[Any], migrations: Path) -> None:
    """Applies the revisions that the database lacks. Failures are raised as psycopg's."""
    config = Config()
    config.set_main_option("script_location", str(migrations).replace("%", "%%"))
    try:
        with borrow(connection).connect() as borrowed:
            config.attributes["connection"] = borrowed
            command.upgrade(config, "head")
    except DBAPIError as error:
        raise (error.orig or error) from None


def borrow(connection: psycopg.Connection[Any]) -> sqlalchemy.Engine:
    """An engine over an open connection, which leaves ending transactions to its owner."""
    engine = sqlalchemy.create_engine(
        "postgresql+psycopg://",
        creator=lambda: connection,
        poolclass=StaticPool,
        use_native_hstore=False,
    )
    for ending in ("do_commit", "do_rollback", "do_close"):
        setattr(engine.dialect, ending, lambda _connection: None)
    return engine
