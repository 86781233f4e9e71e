"""Compares a database's schema with this code's, and brings it up to date.

A schema has two parts. Tables and result types belong to an Alembic revision. Views and functions,
the "definitions", are the package's .sql files, known by their digest and the release they came in.
"""

import hashlib
import re
from dataclasses import dataclass
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any

import psycopg
from psycopg import errors, sql

from archive.db import citus
from archive.db.analysis_version import VERSION_DEFINITION
from archive.db.failures import reason
from archive.db.locks import brief_lock_waits
from archive.db.sharing import act_as_owner
from archive.errors import UsageError
from archive.resources import bundled_folder

# In the one-key space of advisory locks: "tfaschem".
UPGRADE_LOCK = 0x7466_6173_6368_656D


class Standing(Enum):
    """Where a database's schema stands, seen from this code."""

    EMPTY = "empty"
    OLDER = "older"
    CURRENT = "current"
    # Same tables, and views from a later release. Those only ever gain columns, so they serve.
    NEWER_VIEWS = "newer views"
    NEWER = "newer"


@dataclass(frozen=True)
class Installed:
    revision: str
    digest: str
    release: str


@dataclass(frozen=True)
class Blueprint:
    """The schema that one version of the code expects."""

    migrations: Path
    revisions: tuple[str, ...]
    definitions: tuple[tuple[str, bytes], ...]
    """The name and text of each file, in the order of applying."""
    given_release: str | None = None

    @classmethod
    def read(cls, migrations: Path, definitions: Path) -> "Blueprint":
        # Revisions are named by their files' numbers, which spares importing Alembic to ask.
        scripts = sorted((migrations / "versions").glob("[0-9]*.py"))
        files = _definition_files(definitions)
        return cls(
            migrations,
            tuple(script.name.partition("_")[0] for script in scripts),
            (VERSION_DEFINITION, *((path.name, path.read_bytes()) for path in files)),
        )

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"\0".join(text for _, text in self.definitions)).hexdigest()

    @property
    def release(self) -> str:
        """The installed package's version, unless another is given."""
        from importlib.metadata import version  # Slow, and not needed while the schema is current.

        return self.given_release or version("tfarchive")

    def standing_of(self, found: Installed | None) -> Standing:
        if found is None:
            return Standing.EMPTY
        if found.revision not in self.revisions:
            return Standing.NEWER
        if found.revision != self.revisions[-1]:
            return Standing.OLDER
        if found.digest == self.digest:
            return Standing.CURRENT
        is_later = _release_order(found.release) > _release_order(self.release)
        return Standing.NEWER_VIEWS if is_later else Standing.OLDER


def _definition_files(package: Path) -> list[Path]:
    """Finds each topic's SQL. The files' numbers put what is used before what uses it."""
    return sorted(package.glob("[a-z]*/**/[0-9]*.sql"), key=lambda path: path.name)


@cache
def own_blueprint() -> Blueprint:
    return Blueprint.read(bundled_folder("migrations"), Path(__file__).parents[1])


def installed(connection: psycopg.Connection[Any]) -> Installed | None:
    """What the database holds; None before it is set up."""
    try:
        with connection.transaction():
            row = connection.execute(
                "SELECT version_num, digest, release"
                " FROM tfarchive.alembic_version, tfarchive._definitions"
            ).fetchone()
    except errors.UndefinedTable:
        return None
    return Installed(*row) if row else None


def ensure_usable(
    connection: psycopg.Connection[Any], *, may_upgrade: bool, blueprint: Blueprint | None = None
) -> None:
    """Sets an empty database up. An older one is upgraded if that is allowed, else refused."""
    blueprint = blueprint or own_blueprint()
    standing = blueprint.standing_of(installed(connection))
    if standing not in (Standing.CURRENT, Standing.NEWER_VIEWS):
        _require_upgradable(standing, may_upgrade)
        upgrade(connection, blueprint, only_if_empty=not may_upgrade)


def upgrade(
    connection: psycopg.Connection[Any],
    blueprint: Blueprint | None = None,
    *,
    only_if_empty: bool = False,
) -> Standing:
    """Brings the schema up to date, wholly or not at all, and says where it stood before."""
    blueprint = blueprint or own_blueprint()
    with connection.transaction():
        connection.execute("SELECT pg_advisory_xact_lock(%s)", [UPGRADE_LOCK])
        # Whoever held the lock may have done the work. This query comes first, because reading a
        # table refreshes the session's cache of the catalog, and an advisory lock does not.
        schema_exists = connection.execute(
            "SELECT 1 FROM pg_namespace WHERE nspname = 'tfarchive'"
        ).fetchone()
        standing = blueprint.standing_of(installed(connection))
        if standing in (Standing.CURRENT, Standing.NEWER_VIEWS):
            return standing
        _require_upgradable(standing, may_upgrade=not only_if_empty)
        citus.prepare_for_ddl(connection)
        # IF NOT EXISTS would demand the right to create schemas even when there is one.
        if not schema_exists:
            _create_schema(connection)
        if not act_as_owner(connection) and standing is Standing.OLDER:
            raise UsageError("Only the role that owns the archive can upgrade it.")
        with brief_lock_waits(connection):
            _migrate(connection, blueprint)
            citus.distribute_new_tables(connection)
            define(connection, blueprint)
    return standing


def _require_upgradable(standing: Standing, may_upgrade: bool) -> None:
    if standing is Standing.NEWER:
        raise UsageError(
            "The database was upgraded by a newer tfarchive than this one: install that version."
        )
    if standing is Standing.OLDER and not may_upgrade:
        raise UsageError(
            "The database's schema is older than this tfarchive:"
            " run `tfarchive db upgrade` as the role that owns it."
        )


def _create_schema(connection: psycopg.Connection[Any]) -> None:
    try:
        connection.execute("CREATE SCHEMA tfarchive")
    except errors.InsufficientPrivilege as error:
        owner = sql.Identifier(connection.info.user).as_string(connection)
        raise UsageError(
            "The database holds no archive and this role may not create one:"
            f" ask its administrator to run CREATE SCHEMA tfarchive AUTHORIZATION {owner}."
        ) from error


def _migrate(connection: psycopg.Connection[Any], blueprint: Blueprint) -> None:
    from archive.db.migration import migrate  # SQLAlchemy and Alembic are slow to import.

    try:
        migrate(connection, blueprint.migrations)
    except (errors.DuplicateTable, errors.DependentObjectsStillExist) as error:
        raise UsageError(
            f"Something in the database is in the way of the schema tfarchive: {reason(error)}."
        ) from error


def define(connection: psycopg.Connection[Any], blueprint: Blueprint) -> None:
    """Makes or replaces the views and functions, in the open transaction."""
    with citus.defining(connection):
        _apply_definitions(connection, blueprint)


def _apply_definitions(connection: psycopg.Connection[Any], blueprint: Blueprint) -> None:
    for name, text in blueprint.definitions:
        try:
            connection.execute(text)
        except errors.InsufficientPrivilege:
            raise
        except psycopg.ProgrammingError as error:
            raise UsageError(
                f"The database is unchanged, because {name} could not be applied: {reason(error)}."
            ) from error
    connection.execute(
        sql.SQL(
            "CREATE OR REPLACE VIEW _definitions AS SELECT {}::text AS digest, {}::text AS release"
        ).format(blueprint.digest, blueprint.release)
    )


def _release_order(release: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", release)[:3]]
