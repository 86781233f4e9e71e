"""Finds PostgreSQL's programs on the system, or else installs them."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from archive.db.server.account import Account, is_root
from archive.errors import UsageError

# Before 15.4, a BRIN index could overlook NULLs.
OLDEST_VERSION = (15, 4)
OLDEST_NAME = ".".join(map(str, OLDEST_VERSION))
_MAJOR_TO_INSTALL = 17

# Where packages put the server. Few of these are on anyone's PATH, and none on cron's.
_USUAL_PLACES = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "usr/lib/postgresql[0-9]*/bin",
    "usr/libexec/postgresql[0-9]*",
    "usr/local/pgsql/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
    "usr/local/bin",
    "usr/bin",
)

# What root installs must be readable by the server's user id, which root's home is not.
_ROOT_INSTALLS = Path("/var/lib/tfarchive/programs")


@dataclass(frozen=True)
class Programs:
    folder: Path
    major: int


def find_programs(home: Path, major: int | None = None) -> Programs:
    """Finds programs of the given major version, or with None the newest that will do."""
    if chosen := os.environ.get("TFARCHIVE_PG_BIN"):
        if chosen != "conda-forge":
            return _chosen_programs(Path(chosen).absolute(), major)
    elif found := [p for p in map(_probe, _system_folders()) if p and major in (None, p.major)]:
        return max(found, key=lambda programs: programs.major)

    from archive.db.server.download import install

    major = major or _MAJOR_TO_INSTALL
    prefix = (_ROOT_INSTALLS if is_root() else home / "programs") / f"postgresql-{major}"
    install(major, prefix)
    if programs := _probe(prefix / "bin"):
        return programs
    raise UsageError(
        f"The PostgreSQL installed in {prefix} does not run on this machine:"
        f" install PostgreSQL {major} with the system's package manager, or pass --db."
    )


def _chosen_programs(folder: Path, major: int | None) -> Programs:
    programs = _probe(folder)
    if programs is None or major not in (None, programs.major):
        wanted = major or f"{OLDEST_NAME} or later"
        raise UsageError(
            f"TFARCHIVE_PG_BIN is {folder}, which holds no PostgreSQL {wanted} that can be run."
        )
    return programs


def _system_folders() -> Iterator[Path]:
    usual = [folder for pattern in _USUAL_PLACES for folder in sorted(Path("/").glob(pattern))]
    servers = (folder / "postgres" for folder in [*usual, *map(Path, os.get_exec_path())])
    runnable = (server for server in servers if server.is_absolute() and os.access(server, os.X_OK))
    yield from dict.fromkeys(server.resolve().parent for server in runnable)


def _probe(folder: Path) -> Programs | None:
    """Tries a folder's programs; None unless it holds a recent server that its account can run."""
    if not os.access(folder / "initdb", os.X_OK):
        return None
    try:
        answer = Account.for_server().run([folder / "postgres", "--version"]).stdout
    except OSError:
        return None
    version = re.search(r"\(PostgreSQL\) (\d+)(?:\.(\d+))?", answer)
    if version is None:
        return None
    major, minor = map(int, version.groups("0"))
    return Programs(folder, major) if (major, minor) >= OLDEST_VERSION else None
