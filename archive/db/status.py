"""Looking after a database: its state, its address for other programs, and psql."""

import os
import shutil
from dataclasses import dataclass

from archive.db import citus
from archive.db.database import Database, translated_errors
from archive.db.schema import expected_schema, installed_schema
from archive.db.server.programs import find_programs
from archive.db.sharing import readers
from archive.db.urls import format_url, parse_url, without_secrets
from archive.errors import UsageError

_SIZE = """
    SELECT coalesce(sum(pg_total_relation_size(oid)), 0)::bigint FROM pg_class
    WHERE relnamespace = to_regnamespace('tfarchive') AND relkind = 'r'
"""


@dataclass(frozen=True)
class DatabaseStatus:
    """What only a running server can tell is None while the private one is stopped."""

    database: str
    server: str
    """`running`, `stopped` or `not created`."""
    postgresql: str | None = None
    schema: str | None = None
    """A value of `SchemaState`."""
    revision: str | None = None
    size_bytes: int | None = None
    readers: list[str] | None = None
    shards: int | None = None
    """Like `workers`, None unless the archive is distributed."""
    workers: list[str] | None = None
    is_disk_full: bool | None = None
    """Known for the private server only."""


@dataclass(frozen=True)
class ShellCommand:
    arguments: list[str]
    environment: dict[str, str]


@translated_errors()
def inspect(database: Database) -> DatabaseStatus:
    """Starts nothing, and changes nothing."""
    is_disk_full = database.server.disk.is_full() if database.server else None
    if database.server and not database.server.is_running():
        state = "stopped" if database.server.data.exists() else "not created"
        return DatabaseStatus(database.display, state, is_disk_full=is_disk_full)
    with database.connect_unchecked() as connection:
        installed = installed_schema(connection)
        major, minor = divmod(connection.info.server_version, 10_000)
        [(size_bytes,)] = connection.execute(_SIZE)
        if layout := citus.layout(connection):
            size_bytes += citus.size_on_workers(connection)
        return DatabaseStatus(
            database.display,
            "running",
            postgresql=f"{major}.{minor}",
            schema=expected_schema().state_of(installed).value,
            revision=installed.revision if installed else None,
            size_bytes=size_bytes,
            readers=readers(connection),
            shards=layout.shards if layout else None,
            workers=layout.workers if layout else None,
            is_disk_full=is_disk_full,
        )


def client_url(database: Database) -> str:
    """A URL, without any password, under which the archive's views need no schema prefix."""
    if database.server:
        database.connect().close()
        return database.server.url()  # Its role is named after the schema, which does the same.
    parameters = without_secrets(parse_url(database.conninfo))
    if "search_path" not in (options := parameters.get("options", "")):
        parameters["options"] = f"{options} -csearch_path=tfarchive,public".strip()
    return format_url(parameters)


def shell_command(database: Database) -> ShellCommand:
    """How to run psql on the archive. The password goes in the environment, where `ps` does not
    show it."""
    environment = dict(os.environ)
    psql = shutil.which("psql")
    if server := database.server:
        database.connect().close()
        address = database.conninfo
        beside_server = find_programs(server.home, server.major_version()).folder
        psql = shutil.which("psql", path=beside_server) or psql
    else:
        address = client_url(database)
        if password := parse_url(database.conninfo).get("password"):
            environment["PGPASSWORD"] = password
    if psql is None:
        raise UsageError(
            "psql is not installed: install PostgreSQL's client, or use `tfarchive sql`."
        )
    return ShellCommand([psql, "--dbname", address], environment)
