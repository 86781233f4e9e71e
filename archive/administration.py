"""Looking after the database that holds the archive."""

from archive.analysis.catching_up import catch_up
from archive.db import schema, sharing, status
from archive.db.client import Client
from archive.db.database import translated_errors
from archive.db.status import DatabaseStatus
from archive.errors import UsageError


def database_status(db: Client) -> DatabaseStatus:
    """The state of the server and the schema. It starts nothing and changes nothing."""
    return status.inspect(db.database)


def database_url(db: Client) -> str:
    """A URL for psql and other clients, without any password. It starts the private server."""
    return status.client_url(db.database)


def stop_server(db: Client) -> bool:
    """Stops the private server; False if it was not running."""
    if db.database.server is None:
        raise UsageError(
            f"Only the private server can be stopped, and {db.database.display} is not it."
        )
    db.close()
    return db.database.server.stop()


def upgrade_archive(db: Client) -> schema.Standing:
    """Brings the schema and then the runs up to date, and says where the schema stood."""
    if db.is_read_only:
        raise UsageError("An archive that was opened read-only cannot be upgraded.")
    with translated_errors(), db.database.connect_unchecked() as connection:
        standing = schema.upgrade(connection)
    with translated_errors(), db.database.connect() as connection:
        catch_up(Client(connection, notify=db.notify))
    return standing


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
    """Lets an existing role read all that the archive holds or will hold, and change none."""
    if db.database.is_private:
        raise UsageError(
            "No other user can reach the private server: to share, use a server given by --db."
        )
    with db.connected() as connection:
        sharing.grant_read(connection, role)
