"""Removes a whole run at the user's request."""

from dataclasses import replace

from archive.analysis.runs.references import Run, RunRef, refuse_pinned, resolve, retire_name
from archive.db.client import Client
from archive.db.removal import drop_run


def delete_run(db: Client, run: RunRef) -> Run:
    """Removes a run, unless it is pinned now or by the time that its lock is free."""
    found = resolve(db, run, exact=True)
    refuse_pinned([found])
    with db.making_room() as connection:
        retire_name(connection, found.name)
        if not drop_run(connection, found.run_id):
            refuse_pinned([replace(found, is_pinned=True)])
    return found
