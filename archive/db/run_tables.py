"""Which tables hold a run, read from their declarations so that a new table is never missed."""

from collections.abc import Iterable

import sqlalchemy as sa
from psycopg import sql

from archive.db import core
from archive.db.database import Connection
from archive.db.tables import TABLES, Retention
from archive.db.tables.runs import run_tags

RUN_TABLES = [table for table in TABLES if "retention" in table.info]
DETAIL_TABLES = [table for table in RUN_TABLES if table.info["retention"] is Retention.PRUNED]
# What the run's files gave, as against what the user added.
RECORDED_TABLES = [table for table in RUN_TABLES if table is not run_tags]


def delete_rows(connection: Connection, run_id: int, tables: Iterable[sa.Table]) -> None:
    for table in reversed(list(tables)):
        core.execute(connection, table.delete().where(table.c.run_id == run_id))


def for_each_table(
    connection: Connection, run_id: int, tables: Iterable[sa.Table], aggregate: str
) -> dict[str, int]:
    """Computes an SQL aggregate over the run's rows of each table, which it calls `t`."""
    select = sql.SQL("SELECT {}, coalesce({}, 0) FROM {} AS t WHERE run_id = {}")
    query = sql.SQL(" UNION ALL ").join(
        select.format(table.name, sql.SQL(aggregate), sql.Identifier(table.name), run_id)
        for table in tables
    )
    return {name: int(value) for name, value in connection.execute(query, prepare=False)}
