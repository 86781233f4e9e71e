"""The declared tables and the migrations are built side by side, and PostgreSQL compares them."""

from alembic.script import ScriptDirectory

from archive.db.database import Database
from archive.db.migration import borrow
from archive.db.schema import own_blueprint
from archive.db.tables import metadata

CATALOG = """
    WITH tables AS (
        SELECT oid, relname::text AS name FROM pg_class
        WHERE relnamespace = 'tfarchive'::regnamespace AND relkind IN ('r', 'p')
            AND relname <> 'alembic_version'
    )
    SELECT name, concat_ws(' | ', 'table', pg_get_partkeydef(oid), obj_description(oid, 'pg_class'))
    FROM tables
    UNION ALL
    SELECT name, concat_ws(
        ' | ', 'column', row_number() OVER (PARTITION BY name ORDER BY attnum), attname,
        format_type(atttypid, atttypmod), attnotnull, attidentity, attcollation,
        pg_get_expr(adbin, adrelid), col_description(attrelid, attnum))
    FROM tables
    JOIN pg_attribute ON attrelid = tables.oid AND attnum > 0 AND NOT attisdropped
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    UNION ALL
    SELECT name, concat_ws(' | ', 'constraint', conname, pg_get_constraintdef(c.oid))
    FROM tables JOIN pg_constraint AS c ON conrelid = tables.oid
    UNION ALL
    SELECT name, pg_get_indexdef(indexrelid) FROM tables JOIN pg_index ON indrelid = tables.oid
"""


def test_the_declared_tables_equal_the_migrated_ones(connection, empty_db_url):
    with Database.resolve(empty_db_url).connect_unchecked() as other:
        other.execute("CREATE SCHEMA tfarchive")
        metadata.create_all(borrow(other), checkfirst=False)
        declared = set(other.execute(CATALOG))
    migrated = set(connection.execute(CATALOG))

    assert {table for table, _ in declared} == {table.name for table in metadata.tables.values()}
    assert migrated == declared


def test_revisions_form_one_line_in_the_order_of_their_file_names():
    blueprint = own_blueprint()
    history = ScriptDirectory(blueprint.migrations).walk_revisions()
    assert [(script.down_revision, script.revision) for script in history][::-1] == list(
        zip((None, *blueprint.revisions), blueprint.revisions, strict=False)
    )
