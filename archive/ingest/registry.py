"""Decides which run some content belongs to, and creates the run if it is new."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from archive.db.database import Connection
from archive.db.locks import registry_transaction
from archive.formats.text import storable
from archive.ingest.naming import free_name
from archive.ingest.options import IngestOptions

# Stands for a run that the user deleted. Real ids start at 1.
DELETED = 0

_LATEST_PLAUSIBLE_TIME = 2e11


@dataclass(frozen=True, slots=True)
class Claim:
    """Asks for the run of some content, with what a new run would need to know."""

    identities: Sequence[bytes]
    folder: str
    started_at: float | None = None
    tensorflow_version: str | None = None
    # The run to join if the content is not known, in place of a new one.
    host_run: int | None = None


@dataclass
class Registry:
    """Finds the runs of one log folder by the hashes of their content."""

    _connection: Connection
    _run_name: str
    _options: IngestOptions
    created: set[int] = field(default_factory=set)
    # Runs that new content has joined.
    joined: set[int] = field(default_factory=set)

    def look_up(self, identities: Sequence[bytes]) -> dict[bytes, int]:
        """The run of each identity that has one, or DELETED."""
        restore = self._options.restore
        rows = self._connection.execute(
            "SELECT identity, run_id FROM run_identities WHERE identity = ANY(%b)", [identities]
        )
        return {key: run_id or DELETED for key, run_id in rows if run_id or not restore}

    def claim(self, claim: Claim) -> list[int]:
        """The run of each identity. Those that are new go where their known companions are."""
        with registry_transaction(self._connection):
            known = self.look_up(claim.identities)
            if new := [each for each in dict.fromkeys(claim.identities) if each not in known]:
                companions = [known[each] for each in claim.identities if each in known]
                run_id = next(filter(None, companions), DELETED) if companions else claim.host_run
                if run_id is None:
                    run_id = self._create(claim)
                elif self._complete(run_id, claim):
                    self.joined.add(run_id)
                else:
                    run_id = DELETED
                self._connection.execute(
                    "INSERT INTO run_identities SELECT unnest(%b::bytea[]), %s"
                    " ON CONFLICT (identity) DO UPDATE SET run_id = excluded.run_id",
                    [new, run_id or None],
                )
                known |= dict.fromkeys(new, run_id)
        return [known[each] for each in claim.identities]

    def _complete(self, run_id: int, claim: Claim) -> bool:
        """Adds what the claim knows of the run. Returns whether the run still exists."""
        self._connection.execute(
            "UPDATE runs SET started_at = %(at)s"
            " WHERE run_id = %(run)s AND coalesce(started_at, 'infinity') > %(at)s",
            {"at": as_moment(claim.started_at), "run": run_id},
        )
        if claim.tensorflow_version:  # Without its metadata, a dump's start was only a guess.
            self._connection.execute(
                "UPDATE runs SET tensorflow_version = %s, started_at = coalesce(%s, started_at)"
                " WHERE run_id = %s AND tensorflow_version IS NULL",
                [claim.tensorflow_version, as_moment(claim.started_at), run_id],
            )
        found = self._connection.execute("SELECT FROM runs WHERE run_id = %s", [run_id])
        return bool(found.rowcount)

    def _create(self, claim: Claim) -> int:
        started_at = as_moment(claim.started_at)
        [(run_id,)] = self._connection.execute(
            "INSERT INTO runs (name, started_at, location, tensorflow_version)"
            " VALUES (%s, %s, %s, %s) RETURNING run_id",
            [
                free_name(self._connection, self._run_name, started_at or datetime.now(UTC)),
                *(started_at, storable(claim.folder), claim.tensorflow_version),
            ],
        )
        self._connection.execute("INSERT INTO run_totals (run_id) VALUES (%s)", [run_id])
        add_missing_tags(self._connection, {run_id: self._options.tags})
        self.created.add(run_id)
        return int(run_id)


@dataclass(frozen=True, slots=True)
class StoredRun:
    name: str
    is_pruned: bool
    location: str


def stored_runs(connection: Connection, run_ids: Iterable[int]) -> dict[int, StoredRun]:
    rows = connection.execute(
        "SELECT run_id, name, pruned_at IS NOT NULL, location FROM runs"
        " WHERE run_id = ANY(%b::int[])",
        [list(run_ids)],
    )
    return {run_id: StoredRun(*row) for run_id, *row in rows}


def as_moment(unix_seconds: float | None) -> datetime | None:
    if unix_seconds is None or not 0 < unix_seconds < _LATEST_PLAUSIBLE_TIME:
        return None
    return datetime.fromtimestamp(unix_seconds, UTC)


def add_missing_tags(connection: Connection, by_run: Mapping[int, Mapping[str, str]]) -> None:
    """Adds the tags that each run lacks. Tonight's `commit=` must not relabel older runs."""
    if rows := [(run_id, *tag) for run_id, tags in by_run.items() for tag in tags.items()]:
        connection.execute(
            "INSERT INTO run_tags SELECT run_id, key, value FROM runs"
            " JOIN unnest(%b::int[], %b::text[], %b::text[]) AS given (run_id, key, value)"
            " USING (run_id) ORDER BY 1, 2 FOR KEY SHARE OF runs ON CONFLICT DO NOTHING",
            list(map(list, zip(*rows, strict=True))),
        )
