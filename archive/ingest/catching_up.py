"""Brings runs with an older analysis up to date when an archive is opened, or says so."""

import warnings

from archive.analysis.runs.references import some_of
from archive.db.analysis_version import has_runs_to_upgrade, outdated_runs
from archive.db.client import Client


def catch_up(db: Client) -> None:
    """Analyses outdated runs again if this client may write. Any other client is told of them."""
    with db.connected() as connection:
        if not has_runs_to_upgrade(connection):
            return
        if not db.is_read_only:
            from archive.ingest.upgrading import upgrade_runs  # Slow to import.

            upgrade_runs(connection, db.notify)
    if notice := older_analysis_notice(db):
        (db.notify or warnings.warn)(notice)


def older_analysis_notice(db: Client) -> str | None:
    with db.connected() as connection:
        names = list(outdated_runs(connection).values())
    if not names:
        return None
    return (
        f"Answers about {some_of(names)} are from an older analysis, until a role that"
        " may write runs `tfarchive db upgrade`."
    )
