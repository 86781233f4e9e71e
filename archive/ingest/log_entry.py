"""Keeps one ingest's row of the table ingests."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from archive.db.database import Connection
from archive.db.ids import content_id
from archive.errors import ArchiveError
from archive.files.redaction import logged_path, without_credentials
from archive.formats.text import storable
from archive.ingest.monitoring import IngestOutcome
from archive.ingest.report import IngestReport, Outcome
from archive.text.record_counts import NOUNS

# The first key of the advisory lock that the view ingest_log looks for: "tfai".
_ALIVE = 0x74666169

_ABSORB_PREVIOUS = """
    WITH previous AS (
        DELETE FROM ingests
        WHERE ingest_id = (
                SELECT max(ingest_id) FROM ingests
                WHERE source_id = %(source)s AND ingest_id < %(id)s
            )
            AND outcome = %(outcome)s AND is_watch = %(is_watch)s
            AND detail IS NOT DISTINCT FROM %(detail)s
            AND coalesce(new_runs + extended_runs + new_problems, 0) = 0
        RETURNING repeats, first_started_at
    )
    UPDATE ingests
    SET repeats = ingests.repeats + previous.repeats, first_started_at = previous.first_started_at
    FROM previous
    WHERE ingest_id = %(id)s
"""

_FIRST_UNFINISHED = """
    SELECT min(first_started_at) FROM ingest_log
    WHERE outcome IN ('interrupted', 'failed', 'stopped') AND ingest_id IN (
        SELECT ingest_id FROM ingests
        WHERE source_id = %(source)s AND ingest_id > (
            SELECT coalesce(max(ingest_id), 0) FROM ingests
            WHERE source_id = %(source)s AND new_runs IS NOT NULL
        )
    )
"""


@dataclass(frozen=True, slots=True)
class IngestKey:
    """Identifies an ingest, and thereby the archive that it writes to."""

    ingest_id: int
    started_at: datetime

    def is_known_to(self, connection: Connection) -> bool:
        query = "SELECT FROM ingests WHERE ingest_id = %s AND started_at = %s"
        return bool(connection.execute(query, [self.ingest_id, self.started_at]).rowcount)


class LogEntry:
    """One ingest's row, from its first connection to its end."""

    def __init__(self, paths: Sequence[str], is_watch: bool) -> None:
        self.key: IngestKey | None = None
        self._paths = sorted({storable(logged_path(path)) for path in paths})
        self._source = content_id("paths", *self._paths)
        self._is_watch = is_watch

    def attach(self, connection: Connection) -> None:
        """Marks the ingest as running for as long as this connection lasts."""
        with connection.transaction():
            if self.key is None or not self.key.is_known_to(connection):
                [row] = connection.execute(
                    "INSERT INTO ingests (source_id, paths, host, is_watch)"
                    " VALUES (%s, %s, %s, %s) RETURNING ingest_id, started_at",
                    [self._source, self._paths, storable(socket.gethostname()), self._is_watch],
                )
                self.key = IngestKey(*row)
            # Shared, since the server may not have noticed yet that an earlier connection is dead.
            connection.execute(
                "SELECT pg_advisory_lock_shared(%s, %s)", [_ALIVE, self.key.ingest_id % 2**31]
            )

    def unreported_since(self, connection: Connection, has_retried: bool) -> datetime | None:
        """The time from which a stored problem may have been lost with the attempt that met it.

        That is the start of the ingests of these paths that were cut short since one completed.
        """
        [row] = connection.execute(_FIRST_UNFINISHED, {"source": self._source})
        since: datetime | None = row[0]
        return since or (self.key.started_at if self.key and has_retried else None)

    def finish(self, connection: Connection, report: IngestReport) -> None:
        outcome = IngestOutcome.OK
        if report.problems:
            outcome = IngestOutcome.PROBLEMS
        elif report.barren_paths:
            outcome = IngestOutcome.WAITING if self._is_watch else IngestOutcome.NOTHING
        outcomes, added = report.outcomes, report.added
        self._close(
            connection,
            outcome,
            " ".join(report.not_found),
            new_runs=outcomes[Outcome.NEW],
            extended_runs=outcomes[Outcome.EXTENDED] + outcomes[Outcome.RESTORED],
            unchanged_runs=outcomes[Outcome.UNCHANGED] + outcomes[Outcome.PRUNED],
            records=sum(added[kind] for kind in NOUNS),
            new_problems=len(report.problems),
        )

    def fail(self, connection: Connection, error: BaseException) -> None:
        outcome, detail = IngestOutcome.FAILED, str(error)
        if isinstance(error, KeyboardInterrupt):
            outcome = IngestOutcome.STOPPED if self._is_watch else IngestOutcome.INTERRUPTED
            detail = ""
        elif not isinstance(error, ArchiveError):
            detail = f"{type(error).__name__}: {error}".partition("\n")[0]
        self._close(connection, outcome, detail)

    def _close(
        self, connection: Connection, outcome: IngestOutcome, detail: str, **counts: int
    ) -> None:
        """Ends the row. Its counts stay NULL unless the ingest ran to its end."""
        assert self.key is not None
        values = {"outcome": outcome.value, "detail": storable(without_credentials(detail)) or None}
        columns = ", ".join(f"{name} = %({name})s" for name in (*values, *counts))
        own = {"id": self.key.ingest_id, "source": self._source, "is_watch": self._is_watch}
        with connection.transaction():
            finish = f"UPDATE ingests SET finished_at = now(), {columns} WHERE ingest_id = %(id)s"
            connection.execute(finish, {**values, **counts, **own})
            if not any(map(counts.get, ("new_runs", "extended_runs", "new_problems"))):
                connection.execute(_ABSORB_PREVIOUS, {**values, **own})
