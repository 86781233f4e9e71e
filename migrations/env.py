"""Alembic's entry point. `tfarchive db upgrade` supplies the connection and its transaction."""

from alembic import context

from archive.db.tables import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table_schema="tfarchive",
)
with context.begin_transaction():
    context.run_migrations()
