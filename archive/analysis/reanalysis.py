"""Brings stored runs up to today's analysis."""

from collections.abc import Callable

from psycopg.errors import DiskFull

from archive.analysis.stages import reanalyse
from archive.db.analysis_version import may_write, outdated_runs
from archive.db.database import Connection
from archive.db.locks import run_lock
from archive.errors import UsageError


def reanalyse_runs(connection: Connection, notify: Callable[[str], None] | None = None) -> None:
    """Analyses each outdated run again and commits it, so that an interruption loses little."""
    outdated = outdated_runs(connection)
    if not outdated or not may_write(connection):
        return
    notify = notify or (lambda _: None)
    notify(f"Bringing stored runs up to date with this tfarchive's analysis ({len(outdated):,}).")
    for run_id, name in outdated.items():
        try:
            with run_lock(connection, run_id):
                reanalyse(connection, run_id)
        except Exception as error:
            # One damaged run, or a full disk, must not stop every command, `delete` included.
            if connection.closed:
                raise
            cause = str(error).partition("\n")[0]
            notify(f"{name} could not be brought up to date: {type(error).__name__}: {cause}")
            if isinstance(error, DiskFull | UsageError):
                return  # Every other run would meet the same.
