"""Pins, which protect runs from pruning and deleting."""

from archive.analysis.runs.references import Run, RunRef, resolve
from archive.db.client import Client


def set_pinned(db: Client, run: RunRef, *, is_pinned: bool) -> Run:
    """Pins or unpins a run. Taking the protection away needs the run's whole name."""
    found = resolve(db, run, exact=not is_pinned)
    with db.connected() as connection:
        connection.execute(
            "UPDATE runs SET is_pinned = %s WHERE run_id = %s", [is_pinned, found.run_id]
        )
    return resolve(db, found)
