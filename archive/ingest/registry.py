"""Decides which run some content belongs to, and creates the run if it is new."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from archive.db.database import Connection
from archive.db.locks import registry_transaction
from archive.formats.text import storable
from archive.ingest.renaming import Renamed, free_name, hand_over

# Stands for a run that the user deleted. Real ids start at 1.
DELETED = 0

_LATEST_PLAUSIBLE_TIME = 2e11


@dataclass(frozen=True, slots=True)
class Claim:
    """Content in search of its run."""

    identities: Sequence[bytes]
    folder: str
    started_at: float | None
    tensorflow_version: str | None = None
    # The run to join if the content is not known, in place of a new one.
    host_run: int | None = None


class Registry:
    def __init__(
        self, connection: Connection, run_name: str, tags: Mapping[str, str], restore: bool
    ) -> None:
        self.created: set[int] = set()
        self._connection = connection
        self._run_name = run_name
        self._tags = tags
        self._restore = restore

    def look_up(self, identities: Sequence[bytes]) -> dict[bytes, int]:
        """The run of each identity that has one, or DELETED."""
        rows = self._connection.execute(
            "SELECT identity, run_id FROM run_identities WHERE identity = ANY(%b)", [identities]
        )
        return {key: run_id or DELETED for key, run_id in rows if run_id or not self._restore}

    def claim(self, claim: Claim) -> list[int]:
        """The run of each identity. Those that are new go where their known companions are."""
        with registry_transaction(self._connection):
            known = self.look_up(claim.identities)
            if new := [each for each in dict.fromkeys(claim.identities) if each not in known]:
                companions = [known[each] for each in claim.identities if each in known]
                run_id = next(filter(None, companions), DELETED) if companions else claim.host_run
                if run_id is None:
                    run_id = self._create(claim)
                elif not self._complete(run_id, claim):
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
                self.free_name(started_at or datetime.now(UTC)),
                *(started_at, storable(claim.folder), claim.tensorflow_version),
            ],
        )
        self._connection.execute("INSERT INTO run_totals (run_id) VALUES (%s)", [run_id])
        add_missing_tags(self._connection, [run_id], self._tags)
        self.created.add(run_id)
        return int(run_id)

    def free_name(self, started_at: datetime) -> str:
        return free_name(self._connection, self._run_name, started_at)

    def take_name(self, run_id: int) -> list[Renamed]:
        """Gives a new run the name that was asked for, whichever run has it."""
        return hand_over(self._connection, self._run_name, run_id)


def as_moment(unix_seconds: float | None) -> datetime | None:
    if unix_seconds is None or not 0 < unix_seconds < _LATEST_PLAUSIBLE_TIME:
        return None
    return datetime.fromtimestamp(unix_seconds, UTC)


def add_missing_tags(connection: Connection, run_ids: list[int], tags: Mapping[str, str]) -> None:
    """A tag that a run has keeps its value: tonight's `commit=` must not relabel older runs."""
    if tags and run_ids:
        connection.execute(
            "INSERT INTO run_tags SELECT run_id, key, value"
            " FROM runs, unnest(%s::text[], %s::text[]) AS given (key, value)"
            " WHERE run_id = ANY(%s) ORDER BY 1, 2 FOR KEY SHARE OF runs ON CONFLICT DO NOTHING",
            [list(tags), list(tags.values()), run_ids],
        )
