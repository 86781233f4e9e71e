"""Compares a database's schema with the one that this code expects.

A schema has two parts. Tables and result types belong to an Alembic revision. Views and functions,
the "definitions", are the package's .sql files, known by their digest and the release they came in.
"""

import hashlib
import re
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from pathlib import Path

from psycopg import errors

from archive.db.analysis_version import VERSION_DEFINITION
from archive.db.connections import Connection
from archive.errors import UsageError
from archive.resources import bundled_folder


class SchemaState(StrEnum):
    """How a database's schema compares with this code's."""

    EMPTY = "empty"
    OLDER = "older"
    CURRENT = "current"
    # Same tables, and views from a later release. Those only ever gain columns, so they serve.
    NEWER_VIEWS = "newer views"
    NEWER = "newer"

    def needs_upgrade(self, *, may_upgrade: bool) -> bool:
        """Says whether to create or upgrade the schema. One that cannot be used is refused."""
        if self is SchemaState.NEWER:
            raise UsageError(
                "The database was upgraded by a newer tfarchive than this one:"
                " install that version."
            )
        if self is SchemaState.OLDER and not may_upgrade:
            raise UsageError(
                "The database's schema is older than this tfarchive:"
                " run `tfarchive db upgrade` as the role that owns it."
            )
        return self in (SchemaState.EMPTY, SchemaState.OLDER)


@dataclass(frozen=True)
class InstalledSchema:
    revision: str
    digest: str
    release: str


@dataclass(frozen=True)
class ExpectedSchema:
    """The schema that one version of the code expects."""

    migrations: Path
    revisions: tuple[str, ...]
    definitions: tuple[tuple[str, bytes], ...]
    """The name and text of each file, in the order of applying."""
    given_release: str | None = None

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"\0".join(text for _, text in self.definitions)).hexdigest()

    @property
    def release(self) -> str:
        """The installed package's version, unless another is given."""
        from importlib.metadata import version  # Slow, and not needed while the schema is current.

        return self.given_release or version("tfarchive")

    def state_of(self, found: InstalledSchema | None) -> SchemaState:
        if found is None:
            return SchemaState.EMPTY
        if found.revision not in self.revisions:
            return SchemaState.NEWER
        if found.revision != self.revisions[-1]:
            return SchemaState.OLDER
        if found.digest == self.digest:
            return SchemaState.CURRENT
        is_later = _release_order(found.release) > _release_order(self.release)
        return SchemaState.NEWER_VIEWS if is_later else SchemaState.OLDER


@cache
def expected_schema() -> ExpectedSchema:
    """Reads this code's schema from its files."""
    migrations = bundled_folder("migrations")
    # Revisions are named by their files' numbers, which spares importing Alembic to ask.
    scripts = sorted((migrations / "versions").glob("[0-9]*.py"))
    # Across the topics' folders, the files' numbers put what is used before what uses it.
    package = Path(__file__).parents[1]
    files = sorted(package.glob("[a-z]*/**/[0-9]*.sql"), key=lambda path: path.name)
    return ExpectedSchema(
        migrations,
        tuple(script.name.partition("_")[0] for script in scripts),
        (VERSION_DEFINITION, *((path.name, path.read_bytes()) for path in files)),
    )


def installed_schema(connection: Connection) -> InstalledSchema | None:
    """Reads which schema the database holds; None before it is set up."""
    try:
        with connection.transaction():
            row = connection.execute(
                "SELECT version_num, digest, release"
                " FROM tfarchive.alembic_version, tfarchive._definitions"
            ).fetchone()
    except errors.UndefinedTable:
        return None
    return InstalledSchema(*row) if row else None


def schema_state(connection: Connection) -> SchemaState:
    return expected_schema().state_of(installed_schema(connection))


def _release_order(release: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", release)[:3]]
