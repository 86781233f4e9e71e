"""Calls the public SQL functions that compare runs."""

from collections.abc import Mapping

from psycopg import sql

from archive.analysis.runs.references import RunRef, resolve
from archive.db.client import Client
from archive.db.rows import Rows


def pair_rows(
    db: Client,
    function: str,
    baseline: RunRef,
    run: RunRef,
    others: Mapping[str, object] | None = None,
    *,
    limit: int | None = None,
    offset: int = 0,
) -> Rows:
    """The rows that a function such as compare_ops gives for two runs."""
    arguments = {**run_pair(db, baseline, run), **(others or {})}
    return db.query(select_from(function, arguments), arguments, limit, offset)


def run_pair(db: Client, baseline: RunRef, run: RunRef) -> dict[str, object]:
    return {"baseline": resolve(db, baseline).name, "run": resolve(db, run).name}


def select_from(function: str, arguments: Mapping[str, object]) -> sql.Composed:
    """A call with named arguments, so that the others keep their defaults."""
    named = (
        sql.SQL("{} => {}").format(sql.Identifier(name), sql.Placeholder(name))
        for name in arguments
    )
    return sql.SQL("SELECT * FROM {}({})").format(
        sql.Identifier(function), sql.SQL(", ").join(named)
    )
