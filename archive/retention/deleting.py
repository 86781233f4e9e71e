"""Deletes runs, and pins them against deleting and pruning."""

from dataclasses import replace

from archive.analysis.runs.references import Run, RunRef, refuse_pinned, resolve, retire_name
from archive.db.client import Client


def delete_run(db: Client, run: RunRef) -> Run:
    """Removes a run, unless it is pinned now or by the time that its lock is free."""
    from archive.db.run_tables import drop_run  # Imports SQLAlchemy.

    found = resolve(db, run, exact=True)
    refuse_pinned([found])
    with db.making_room() as connection:
        retire_name(connection, found.name)
        if not drop_run(connection, found.run_id):
            refuse_pinned([replace(found, is_pinned=True)])
    return found


def set_pinned(db: Client, run: RunRef, *, is_pinned: bool) -> Run:
    """Pins or unpins a run. Taking the protection away needs the run's whole name."""
    found = resolve(db, run, exact=not is_pinned)
    with db.connected() as connection:
        connection.execute(
            "UPDATE runs SET is_pinned = %s WHERE run_id = %s", [is_pinned, found.run_id]
        )
    return resolve(db, found)
