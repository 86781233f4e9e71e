"""Alembic's entry point. `tfarchive db upgrade` supplies the connection and its transaction."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"], version_table_schema="tfarchive"
)
with context.begin_transaction():
    context.run_migrations()
