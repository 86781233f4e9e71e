"""The SQL reference, from the comments in PostgreSQL's catalog."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from archive.db.database import Connection
from scripts import markdown

# A function's columns are those of its result type.
_CATALOG = r"""
    WITH objects AS (
        SELECT CASE relkind WHEN 'v' THEN 'view' ELSE 'table' END AS kind, relname AS name,
            NULL AS signature, obj_description(oid, 'pg_class') AS comment, oid AS columns_of
        FROM pg_class
        WHERE relnamespace = 'tfarchive'::regnamespace AND relkind IN ('v', 'r', 'p')
            AND NOT relispartition AND relname <> 'alembic_version'
        UNION ALL
        SELECT 'function', proname,
            format('%s(%s) RETURNS %s', proname, pg_get_function_arguments(p.oid),
                pg_get_function_result(p.oid)),
            obj_description(p.oid, 'pg_proc'), t.typrelid
        FROM pg_proc AS p JOIN pg_type AS t ON t.oid = p.prorettype
        WHERE pronamespace = 'tfarchive'::regnamespace
    )
    SELECT kind, name, signature, comment, ARRAY(
        SELECT ARRAY[
            attname::text, format_type(atttypid, atttypmod), col_description(attrelid, attnum)
        ]
        FROM pg_attribute WHERE attrelid = columns_of AND attnum > 0 AND NOT attisdropped
        ORDER BY attnum
    )
    FROM objects
    WHERE name NOT LIKE '\_%'
    ORDER BY name COLLATE "C", signature COLLATE "C"
"""

_INTRODUCTION = """# SQL reference

Everything is in the schema `tfarchive`. `tfarchive sql` and `tfarchive db shell` look there by
themselves; in another client, run `SET search_path = tfarchive` first. NULL means unmeasured.

Start with the views and functions: they resolve ids to names, and only ever gain columns. The five
core tables hold the recorded rows. The [other tables](#internal-tables) are internal, and names
that begin with an underscore are private.

`python -m scripts.references` generates this page from the comments in the database, which psql
shows with `\\d+ NAME`."""

# A threshold's default, which readers want as a number.
_THRESHOLD = re.compile(r"\(_default\('(\w+)'::text\)\)::integer|_default\('(\w+)'::text\)")

_CORE_TABLES = ("runs", "executions", "tensors", "devices", "stack_frames")

_INTERNAL_TABLES = """## Internal tables

The views and functions are built on these tables, and you should seldom need them. In psql,
`\\d+ NAME` describes a table's columns."""


@dataclass(frozen=True)
class SqlObject:
    kind: str
    name: str
    signature: str | None
    comment: str | None
    columns: Sequence[tuple[str, str, str | None]]
    """Name, type and comment."""


def read_catalog(connection: Connection) -> list[SqlObject]:
    """Reads every public view, function and table."""

    def evaluated(default: re.Match[str]) -> str:
        [(value,)] = connection.execute("SELECT _default(%s)", [default[1] or default[2]])
        return f"{value:g}"

    return [
        SqlObject(kind, name, signature and _THRESHOLD.sub(evaluated, signature), *rest)
        for kind, name, signature, *rest in connection.execute(_CATALOG).fetchall()
    ]


def page(catalog: Sequence[SqlObject]) -> str:
    tables = {item.name: item for item in catalog if item.kind == "table"}
    core = [tables.pop(name) for name in _CORE_TABLES]
    sections = {
        "view": [item for item in catalog if item.kind == "view"],
        "function": [item for item in catalog if item.kind == "function"],
        "core table": core,
    }
    blocks = [_INTRODUCTION]
    for kind, items in sections.items():
        index = [(markdown.link(i.name), markdown.first_sentence(i.comment or "")) for i in items]
        blocks.append(markdown.table([kind, "what it gives"], index))
    for kind, items in sections.items():
        blocks.append(f"## {kind.capitalize()}s")
        blocks.extend(block for item in items for block in _entry(item))
    internal = [(f"`{name}`", markdown.prose(item.comment or "")) for name, item in tables.items()]
    blocks += [_INTERNAL_TABLES, markdown.table(["table", "what it holds"], internal)]
    return markdown.document(blocks)


def _entry(item: SqlObject) -> Iterator[str]:
    yield f"### `{item.name}`"
    if item.signature:
        yield f"```sql\n{item.signature}\n```"
    yield markdown.prose(item.comment or "")
    if item.columns:
        yield markdown.table(
            ["column", "type", "meaning"],
            (
                (f"`{name}`", _short_type(type_name), markdown.prose(comment or ""))
                for name, type_name, comment in item.columns
            ),
        )


def _short_type(name: str) -> str:
    return name.replace("timestamp with time zone", "timestamptz").replace(
        "double precision", "float8"
    )
