"""Reads the health of a run's layers."""

from archive.analysis.runs.references import RunRef, resolve
from archive.db.client import Client
from archive.db.rows import Rows

_LAYER_HEALTH = """
    SELECT * FROM layer_health
    WHERE run_id = %(run)s AND (%(variables)s OR variable IS NULL OR layer IS NULL)
    ORDER BY function, step, layer_position, variable NULLS FIRST
"""


def layer_health(db: Client, run: RunRef, variables: bool, limit: int | None) -> Rows:
    return db.query(_LAYER_HEALTH, {"run": resolve(db, run).run_id, "variables": variables}, limit)
