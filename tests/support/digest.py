"""The whole archive by natural key, so that two archives can be compared."""

import psycopg
from psycopg import sql

from archive.db.tables import TABLES

# Where and when something was ingested is no part of what was ingested.
SKIPPED_TABLES = {"seen_files", "ingests", "former_names", "run_sizes", "analysis_marks"}
SKIPPED_COLUMNS = {
    "runs": ["archived_at", "location", "named_after"],
    "run_identities": ["log_folder", "path", "is_legacy"],
    "files": ["path"],
    "run_programs": ["place", "moved_to"],
    "problems": ["found_at", "file", "gone_at"],
}

_OUTPUT_KEY = """
    LEFT JOIN (
        SELECT run_id, output_id,
            (set_id, kind, op_id, slot, position, device_id, device_number, mode, dtype)::text
            AS key
        FROM outputs
    ) AS o ON (o.run_id, o.output_id) = (t.run_id, t.output_id)
"""


def digest(connection_or_url):
    """A row count and an order-free hash for each table. Compare two with `==`."""
    if isinstance(connection_or_url, str):
        with psycopg.connect(connection_or_url, options="-c search_path=tfarchive") as connection:
            return digest(connection)
    summed = sql.SQL("SELECT {}, count(*), sum(hashtextextended(line, 0)) FROM ({}) AS lines")
    query = sql.SQL(" UNION ALL ").join(
        summed.format(table.name, _lines(table))
        for table in TABLES
        if table.name not in SKIPPED_TABLES
    )
    return {name: (count, hashed) for name, count, hashed in connection_or_url.execute(query)}


def lines(connection, table_name):
    """What a table's digest is made of, for finding out how two differ."""
    [table] = [each for each in TABLES if each.name == table_name]
    return sorted(line for (line,) in connection.execute(_lines(table)))


def _lines(table):
    """Runs go by name and outputs by what they are, since their ids depend on arrival."""
    skipped = {"run_id", "output_id", *SKIPPED_COLUMNS.get(table.name, ())}
    fields = [
        sql.Identifier("t", column.name) for column in table.columns if column.name not in skipped
    ]
    joins = ""
    if "run_id" in table.columns:
        fields.append(sql.SQL("r.name"))
        joins += " LEFT JOIN runs AS r ON r.run_id = t.run_id"
    if "output_id" in table.columns:
        fields.append(sql.SQL("o.key"))
        joins += _OUTPUT_KEY
    return sql.SQL("SELECT ROW({})::text AS line FROM {} AS t {}").format(
        sql.SQL(", ").join(fields), sql.Identifier(table.name), sql.SQL(joins)
    )
