"""Looking after the database that holds the archive."""

from archive.analysis.runs.references import some_of
from archive.db import sharing
from archive.db.analysis_version import may_write, outdated_runs
from archive.db.client import Client
from archive.db.database import translated_errors
from archive.db.schema import SchemaState
from archive.errors import ArchiveError, ExitCode, UsageError


class OutdatedRunsError(ArchiveError):
    """An upgrade left some runs with an older analysis."""

    exit_code = ExitCode.FINDING


def stop_server(db: Client) -> bool:
    """Stops the private server; False if it was not running."""
    if db.database.server is None:
        raise UsageError(
            f"Only the private server can be stopped, and {db.database.display} is not it."
        )
    db.close()
    return db.database.server.stop()


def upgrade_archive(db: Client) -> SchemaState:
    """Brings the schema and then the runs up to date, and returns the schema's earlier state."""
    from archive.ingest.upgrading import upgrade_runs  # Imports SQLAlchemy.

    if db.is_read_only:
        raise UsageError("An archive that was opened read-only cannot be upgraded.")
    state = db.database.upgrade()
    with translated_errors(), db.database.connect() as connection:
        upgrade_runs(connection, db.notify)
        if names := list(outdated_runs(connection).values()):
            cause = "" if may_write(connection) else ", because this role may not write"
            raise OutdatedRunsError(
                f"The schema is up to date, but the analysis of {some_of(names)} is not{cause}."
            )
    return state


def distribute_archive(db: Client, shards: int | None = None) -> bool:
    """Shards the large tables by run over a Citus cluster; False if they were already."""
    from archive.db.distribution import distribute  # Imports SQLAlchemy.

    if db.database.is_private:
        raise UsageError(
            "The private server cannot be distributed:"
            " give --db the coordinator of a Citus cluster."
        )
    with db.connected() as connection:
        return distribute(connection, shards)


def grant_read(db: Client, role: str) -> None:
    """Shares the archive with a role, for reading."""
    if db.database.is_private:
        raise UsageError(
            "No other user can reach the private server: to share, use a server given by --db."
        )
    with db.connected() as connection:
        sharing.grant_read(connection, role)
