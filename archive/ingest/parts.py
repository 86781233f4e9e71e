"""The parts that runs are made of, as the table run_identities keeps them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from operator import attrgetter
from sys import intern

from psycopg import sql

from archive.db.copy import unnest
from archive.db.database import Connection
from archive.db.tables.runs import run_identities

# Stands for a run that the user deleted. Real ids start at 1.
DELETED = 0


class Role(StrEnum):
    """What a part is to its run. A run that is split stays with the first of these that it has."""

    # The files of one process's dump.
    DUMP = "dump"
    # An event file with steps, or with the start of a Keras training.
    TRAINING = "training"
    # One host's profiler capture.
    CAPTURE = "capture"
    # A file that holds one step, such as a RunMetadata.
    STEP = "step"
    # Any other event file: hyperparameters, a graph, images.
    NOTES = "notes"
    # How a recorded program ended, and the same where nothing else was recorded.
    ENDING = "ending"
    LONE_ENDING = "lone_ending"


@dataclass(frozen=True, slots=True)
class Part:
    """A file, or a dump's set of files, with the facts that decide its run.

    The fields are columns of run_identities, and are described there.
    """

    identity: bytes
    role: Role
    started_at: float | None = None
    ended_at: float | None = None
    opened_at: float | None = None
    first_step: int | None = None
    step_gap: int | None = None
    pause: float | None = None
    is_closed: bool = False
    link: str | None = None
    # The rest is not for importers to give.
    log_folder: str = ""
    path: str = ""
    # None if it is new.
    run_id: int | None = None

    @property
    def folder(self) -> str:
        """Its folder within the log folder; empty at the top."""
        return self.path.rpartition("/")[0]

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def full_path(self) -> str:
        return f"{self.log_folder.rstrip('/')}/{self.path}"

    @property
    def split(self) -> str | None:
        """The folder by which an event file's series are told from their namesakes."""
        return "/".join(each for each in self.folder.split("/") if each != "events") or None

    def at(self, log_folder: str, full_path: str) -> "Part":
        path = full_path.removeprefix(log_folder).lstrip("/")
        return replace(self, log_folder=log_folder, path=path)

    def updated(self, seen: "Part") -> "Part":
        """What is known after seeing it again. A shorter copy, or one elsewhere, adds nothing."""
        lead = (seen.ended_at or 0) - (self.ended_at or 0)
        if seen.log_folder == self.log_folder:
            return replace(seen, run_id=self.run_id) if lead >= 0 else self
        if lead > 0:
            return replace(seen, run_id=self.run_id, log_folder=self.log_folder, path=self.path)
        return self


_COLUMNS = [each.name for each in fields(Part)]
_NAMES = ", ".join(_COLUMNS)
_all_but_run = attrgetter(*_COLUMNS[:-1])

# PostgreSQL hashes a given array, but walks one from a subquery for each row. So that one is short.
_IS_MET = "log_folder = %(folder)s OR identity = ANY(%(identities)b::bytea[])"
_RELATED = f"""
    SELECT {_NAMES} FROM run_identities
    WHERE role IS NOT NULL AND ({_IS_MET} OR run_id = ANY(
        ARRAY(SELECT DISTINCT run_id FROM run_identities WHERE {_IS_MET}) || %(runs)b::int[]
    ))
"""

_STORE = f"""
    INSERT INTO run_identities ({_NAMES}) SELECT * FROM {{}} ON CONFLICT (identity)
    DO UPDATE SET ({_NAMES}) = ({", ".join(f"excluded.{name}" for name in _COLUMNS)})
"""


def related_parts(
    connection: Connection,
    log_folder: str,
    identities: Collection[bytes] = (),
    run_ids: Collection[int] = (),
) -> dict[bytes, Part]:
    """The stored parts of the folder, those with these identities, and all of their runs'."""
    wanted = {"folder": log_folder, "identities": list(identities), "runs": list(run_ids)}
    parts = {}
    for identity, role, *rest in connection.execute(_RELATED, wanted, prepare=False):
        folder, path, run_id = rest[-3:]
        rest[-3:] = (
            intern(folder),
            intern(path),
            run_id or DELETED,
        )  # An ingest holds several copies.
        parts[identity] = Part(identity, Role(role), *rest)
    return parts


def store_parts(connection: Connection, parts: Iterable[Part]) -> None:
    if rows := [(*_all_but_run(each), each.run_id or None) for each in parts]:
        given, values = unnest(run_identities, _COLUMNS, rows)
        connection.execute(sql.SQL(_STORE).format(given), values)


def look_up(connection: Connection, identities: Collection[bytes]) -> dict[bytes, int]:
    """The run of each identity that has one, or DELETED."""
    query = "SELECT identity, run_id FROM run_identities WHERE identity = ANY(%b::bytea[])"
    return {key: run_id or DELETED for key, run_id in connection.execute(query, [list(identities)])}
