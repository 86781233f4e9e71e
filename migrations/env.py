"""Alembic's entry point.

`tfarchive db upgrade` supplies a connection, inside its transaction. Without one, this serves a
developer's `alembic check` and `alembic revision --autogenerate`, which compare the declared tables
with the archive that the `tfarchive` command would use.
"""

from typing import Any

import sqlalchemy as sa
from alembic import context

from archive.db.connections import Connection
from archive.db.core import create_engine
from archive.db.database import Database
from archive.db.tables import metadata


def run_migrations(connection: sa.Connection, **options: Any) -> None:
    context.configure(connection, version_table_schema=metadata.schema, **options)
    with context.begin_transaction():
        context.run_migrations()


def connect_for_comparing() -> Connection:
    connection = Database.resolve().connect(read_only=True)
    # Alembic would reflect tables on the search path without the schema that ours declare.
    connection.apply(search_path="pg_catalog")
    return connection


def compare_with_declarations(connection: sa.Connection) -> None:
    partitions = set(
        connection.scalars(sa.text("SELECT relname FROM pg_class WHERE relispartition"))
    )

    def include_name(name: str | None, kind: str, _parents: object) -> bool:
        return name == metadata.schema if kind == "schema" else name not in partitions

    run_migrations(
        connection,
        target_metadata=metadata,
        include_schemas=True,
        include_name=include_name,
        compare_type=True,
        compare_server_default=True,
    )


if supplied := context.config.attributes.get("connection"):
    run_migrations(supplied)
else:
    with create_engine(connect_for_comparing, poolclass=sa.NullPool).connect() as own:
        compare_with_declarations(own)
