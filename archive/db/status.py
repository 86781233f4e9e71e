"""Looking after a database: its state, its address for other programs, and psql."""

import os
import shutil
from dataclasses import dataclass
from enum import StrEnum
from typing import NoReturn

from archive import text
from archive.db import citus
from archive.db.database import Database, translated_errors
from archive.db.schema import SchemaState, expected_schema, installed_schema
from archive.db.server.programs import find_programs
from archive.db.sharing import readers
from archive.db.urls import format_url, parse_url, without_secrets
from archive.errors import UsageError
from archive.text.lines import Line, labelled

_SIZE = """
    SELECT coalesce(sum(pg_total_relation_size(oid)), 0)::bigint FROM pg_class
    WHERE relnamespace = to_regnamespace('tfarchive') AND relkind = 'r'
"""

_SCHEMA_ADVICE = {
    SchemaState.EMPTY: "not set up yet; the first command does that",
    SchemaState.OLDER: "older than this tfarchive; run `tfarchive db upgrade`",
    SchemaState.CURRENT: "current",
    SchemaState.NEWER_VIEWS: "usable; its views are from a newer tfarchive",
    SchemaState.NEWER: "from a newer tfarchive; install that version",
}


class ServerState(StrEnum):
    RUNNING = "running"
    STOPPED = "stopped"
    NOT_CREATED = "not created"


@dataclass(frozen=True)
class DatabaseStatus:
    """The state of a database. Most fields are None while the private server is stopped."""

    database: str
    server: ServerState
    postgresql: str | None = None
    schema: SchemaState | None = None
    revision: str | None = None
    size_bytes: int | None = None
    readers: list[str] | None = None
    shards: int | None = None
    """Like `workers`, None unless the archive is distributed."""
    workers: list[str] | None = None
    is_disk_full: bool | None = None
    """Known for the private server only."""

    def lines(self) -> list[Line]:
        """The report of `db status`, without what is unknown."""
        advice = "full; make room with `tfarchive prune` or `tfarchive delete`"
        return [
            *labelled("database", [self.database]),
            *labelled("server", [self.server]),
            *labelled("PostgreSQL", [self.postgresql]),
            *labelled("schema", [_SCHEMA_ADVICE[self.schema] if self.schema else None]),
            *labelled("revision", [self.revision]),
            *labelled("size", [text.size(self.size_bytes) if self.size_bytes else None]),
            *labelled("disk", [advice if self.is_disk_full else None]),
            *labelled("readers", self.readers or ()),
            *labelled("shards", [text.count(self.shards) if self.shards else None]),
            *labelled("workers", self.workers or ()),
        ]


@translated_errors()
def database_status(database: Database) -> DatabaseStatus:
    """Inspects the server and the schema, without starting or changing either."""
    is_disk_full = database.server.disk.is_full() if database.server else None
    if database.server and not database.server.is_running():
        state = ServerState.STOPPED if database.server.data.exists() else ServerState.NOT_CREATED
        return DatabaseStatus(database.display, state, is_disk_full=is_disk_full)
    with database.connect_unchecked() as connection:
        installed = installed_schema(connection)
        major, minor = divmod(connection.info.server_version, 10_000)
        [(size_bytes,)] = connection.execute(_SIZE)
        if layout := citus.layout(connection):
            size_bytes += citus.size_on_workers(connection)
        return DatabaseStatus(
            database.display,
            ServerState.RUNNING,
            postgresql=f"{major}.{minor}",
            schema=expected_schema().state_of(installed),
            revision=installed.revision if installed else None,
            size_bytes=size_bytes,
            readers=readers(connection),
            shards=layout.shards if layout else None,
            workers=layout.workers if layout else None,
            is_disk_full=is_disk_full,
        )


def client_url(database: Database) -> str:
    """Gives a URL, without any password, under which the views need no schema prefix."""
    if database.server:
        database.connect().close()
        return database.server.url()  # Its role is named after the schema, which does the same.
    parameters = without_secrets(parse_url(database.conninfo))
    if "search_path" not in (options := parameters.get("options", "")):
        parameters["options"] = f"{options} -csearch_path=tfarchive,public".strip()
    return format_url(parameters)


def run_psql(database: Database, arguments: list[str]) -> NoReturn:
    """Replaces this process with psql. The password goes in the environment, unseen by `ps`."""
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
    os.execve(psql, [psql, "--dbname", address, *arguments], environment)
