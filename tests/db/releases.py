"""A later release of the schema, made from today's, and what a user keeps in an archive."""

import shutil
from dataclasses import replace

from psycopg import sql

from archive.db.partitions import ensure_partitions
from archive.db.schema import expected_schema

_NEXT_REVISION = """
from alembic import op

revision = "9000"
down_revision = "{head}"

def upgrade():
    op.execute("ALTER TABLE runs ADD COLUMN note text")
    op.execute("CREATE TABLE reviews (run_id integer)")
"""


def with_definition(expected, text):
    return replace(expected, definitions=(*expected.definitions, ("99_next.sql", text.encode())))


def next_release(folder):
    """Today's schema with one more column, table and view."""
    today = expected_schema()
    migrations = shutil.copytree(today.migrations, folder / "100% migrations")
    script = _NEXT_REVISION.format(head=today.revisions[-1])
    (migrations / "versions" / "9000_next.py").write_text(script)
    return with_definition(
        replace(today, migrations=migrations, revisions=(*today.revisions, "9000")),
        "CREATE OR REPLACE VIEW run_notes AS SELECT name, note FROM runs",
    )


def add_run(connection, name, run_id):
    connection.execute(
        "INSERT INTO runs (run_id, name, location) VALUES (%s, %s, '/logs')", [run_id, name]
    )
    connection.execute("INSERT INTO run_totals (run_id) VALUES (%s)", [run_id])
    ensure_partitions(connection, run_id)


def relations(connection, kinds):
    found = connection.execute(
        "SELECT relname FROM pg_class"
        " WHERE relnamespace = 'tfarchive'::regnamespace AND relkind::text = ANY(%s)",
        [list(kinds)],
    )
    return [sql.Identifier(name) for (name,) in found]


def public_function_calls(connection):
    """A call of each public function, with every argument NULL."""
    found = connection.execute(
        """
        SELECT format('%I(%s)', proname, (
            SELECT string_agg('NULL::' || format_type(type, NULL), ', ' ORDER BY position)
            FROM unnest(proargtypes) WITH ORDINALITY AS argument (type, position)
        ))
        FROM pg_proc
        WHERE pronamespace = 'tfarchive'::regnamespace AND prokind = 'f' AND left(proname, 1) <> '_'
        """
    )
    return [sql.SQL(call) for (call,) in found]
