"""Looking after the database that holds the archive."""

from archive.errors import UsageError
from archive.library.base import ArchiveBase
from archive.store import administration, schema, sharing
from archive.store.administration import DatabaseStatus
from archive.store.database import translated_errors


class Administration(ArchiveBase):
    def database_status(self) -> DatabaseStatus:
        """The state of the server and the schema. It starts nothing and changes nothing."""
        return administration.inspect(self.database)

    def database_url(self) -> str:
        """A URL for psql and other clients, without any password. It starts the private server."""
        return administration.client_url(self.database)

    def stop_server(self) -> bool:
        """Stops the private server; False if it was not running."""
        if self.database.server is None:
            raise UsageError(
                f"Only the private server can be stopped, and {self.database.display} is not it."
            )
        self.close()
        return self.database.server.stop()

    def upgrade(self) -> schema.Standing:
        """Brings the schema and then the runs up to date, and says where the schema stood."""
        if self._read_only:
            raise UsageError("An archive that was opened read-only cannot be upgraded.")
        with translated_errors(), self.database.connect_unchecked() as connection:
            standing = schema.upgrade(connection)
        with translated_errors(), self.database.connect() as connection:
            self._catch_up(connection)
        return standing

    def distribute(self, shards: int | None = None) -> bool:
        """Shards the large tables by run over a Citus cluster; False if they were already."""
        from archive.store.distribution import distribute  # Imports SQLAlchemy.

        if self.database.is_private:
            raise UsageError(
                "The private server cannot be distributed:"
                " give --db the coordinator of a Citus cluster."
            )
        with self._connected() as connection:
            return distribute(connection, shards)

    def grant_read(self, role: str) -> None:
        """Lets an existing role read all that the archive holds or will hold, and change none."""
        if self.database.is_private:
            raise UsageError(
                "No other user can reach the private server: to share, use a server given by --db."
            )
        with self._connected() as connection:
            sharing.grant_read(connection, role)
