"""Creates or upgrades the schema: Alembic's revisions, then the views and functions."""

from collections.abc import Callable
from pathlib import Path
from typing import cast

import psycopg
import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from psycopg import errors, sql

from archive.db import citus
from archive.db.connections import Connection
from archive.db.core import create_engine
from archive.db.failures import reason
from archive.db.locks import brief_lock_waits, schema_lock
from archive.db.schema import ExpectedSchema, SchemaState, installed_schema
from archive.db.sharing import act_as_owner
from archive.errors import UsageError


def upgrade_schema(
    connect: Callable[[], Connection], expected: ExpectedSchema, *, only_if_empty: bool
) -> SchemaState:
    """Brings the schema up to date in one transaction, and returns its earlier state."""
    try:
        with create_engine(connect, poolclass=sa.NullPool).begin() as bind:
            connection = cast(Connection, bind.connection.driver_connection)
            try:
                return _upgrade(bind, connection, expected, only_if_empty)
            finally:
                if connection.closed:
                    bind.invalidate()  # Or the failure to roll back would hide the cause.
    except sa.exc.DBAPIError as error:
        raise (error.orig or error) from None


def _upgrade(
    bind: sa.Connection, connection: Connection, expected: ExpectedSchema, only_if_empty: bool
) -> SchemaState:
    schema_lock(connection)
    # Whoever held the lock may have done the work. This query comes first, because reading a
    # table refreshes the session's cache of the catalog, and an advisory lock does not.
    schemas = connection.execute("SELECT FROM pg_namespace WHERE nspname = 'tfarchive'")
    state = expected.state_of(installed_schema(connection))
    if not state.needs_upgrade(may_upgrade=not only_if_empty):
        return state
    citus.prepare_for_ddl(connection)
    # IF NOT EXISTS would demand the right to create schemas even when there is one.
    if not schemas.rowcount:
        _create_schema(connection)
    if not act_as_owner(connection) and state is SchemaState.OLDER:
        raise UsageError("Only the role that owns the archive can upgrade it.")
    with brief_lock_waits(connection):
        _apply_revisions(bind, expected.migrations)
        citus.distribute_new_tables(connection)
        apply_definitions(connection, expected)
    return state


def _create_schema(connection: Connection) -> None:
    try:
        connection.execute("CREATE SCHEMA tfarchive")
    except errors.InsufficientPrivilege as error:
        owner = sql.Identifier(connection.info.user).as_string(connection)
        raise UsageError(
            "The database holds no archive and this role may not create one:"
            f" ask its administrator to run CREATE SCHEMA tfarchive AUTHORIZATION {owner}."
        ) from error


def _apply_revisions(bind: sa.Connection, migrations: Path) -> None:
    config = Config(attributes={"connection": bind})
    config.set_main_option("script_location", str(migrations).replace("%", "%%"))
    try:
        command.upgrade(config, "head")
    except sa.exc.DBAPIError as error:
        cause = error.orig or error
        if isinstance(cause, errors.DuplicateTable | errors.DependentObjectsStillExist):
            raise UsageError(
                f"Something in the database is in the way of the schema tfarchive: {reason(cause)}."
            ) from cause
        raise cause from None


def apply_definitions(connection: Connection, expected: ExpectedSchema) -> None:
    """Makes or replaces the views and functions, in the open transaction."""
    with citus.defining(connection):
        for name, text in expected.definitions:
            try:
                connection.execute(text)
            except errors.InsufficientPrivilege:
                raise
            except psycopg.ProgrammingError as error:
                raise UsageError(
                    f"The database is unchanged, because {name} could not be applied:"
                    f" {reason(error)}."
                ) from error
        stamp = (
            "CREATE OR REPLACE VIEW _definitions AS SELECT {}::text AS digest, {}::text AS release"
        )
        connection.execute(sql.SQL(stamp).format(expected.digest, expected.release))
