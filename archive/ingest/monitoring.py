"""Reads the log of ingests, and judges whether ingesting works."""

import os
import socket
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum

from archive import text
from archive.db.client import Client
from archive.db.rows import Row, Rows
from archive.files.redaction import logged_path
from archive.formats.text import storable
from archive.text.lines import Line, labelled

_LOG = "SELECT * FROM ingest_log WHERE (%(path)s::text IS NULL OR %(path)s = ANY(paths))"

_KNOWN_PROBLEMS = """
    SELECT file FROM problems
    WHERE gone_at IS NULL
        AND (%(path)s::text IS NULL OR (file || '/') ^@ (rtrim(%(path)s, '/') || '/'))
"""


class IngestOutcome(StrEnum):
    """How an ingest ended. The column ingest_log.outcome describes each."""

    OK = "ok"
    PROBLEMS = "problems"
    NOTHING = "nothing"
    WAITING = "waiting"
    FAILED = "failed"
    STOPPED = "stopped"
    INTERRUPTED = "interrupted"


_FAILURES = {
    IngestOutcome.PROBLEMS: "The last ingest met new damage; see the view ingest_problems.",
    IngestOutcome.NOTHING: "The last ingest found no input at a path.",
    IngestOutcome.FAILED: "The last ingest failed.",
    IngestOutcome.INTERRUPTED: (
        "The last ingest was killed, or lost the database, before it finished."
    ),
}

_OF_THE_LAST = (
    *("outcome", "detail", "started_at", "finished_at", "host", "paths"),
    *("new_runs", "extended_runs", "unchanged_runs", "records", "new_problems"),
)


class Verdict(StrEnum):
    OK = "ok"
    FAILING = "failing"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class IngestStatus:
    verdict: Verdict
    # Why the verdict is not ok.
    reasons: list[str]
    # Rows of ingest_log: the ingest that ended last, and those under way.
    last: Row | None
    running: Rows
    # Since an ingest last ran to its end.
    age: timedelta | None
    known_problems: int

    def to_rows(self) -> Rows:
        """One row, as `status --format` and the API give it."""
        values = {
            "verdict": self.verdict.value,
            "reasons": self.reasons,
            "age_seconds": None if self.age is None else self.age.total_seconds(),
            "known_problems": self.known_problems,
            "running": len(self.running),
            **{column: self.last[column] if self.last else None for column in _OF_THE_LAST},
        }
        return Rows.of_one(values)

    def lines(self) -> list[Line]:
        """The report that `tfarchive status` prints."""
        last, age, known = self.last, self.age, self.known_problems
        damage = f"{text.plural(known, 'problem')} in ingest_problems"
        return [
            *labelled("status", [self.verdict.value, *self.reasons]),
            *labelled("last ingest", _describe(last) if last else []),
            *labelled("completed", [] if age is None else [f"{text.age(age)} ago"]),
            *labelled("running", map(_when_and_where, self.running)),
            *labelled("damage", [damage] if known else []),
        ]


def _when_and_where(ingest: Row) -> str:
    start = text.moment(ingest["started_at"])
    return f"started {start} UTC on {ingest['host']}: {', '.join(ingest['paths'])}"


def _describe(ingest: Row) -> list[str | None]:
    facts = [f"{ingest['outcome']}, {_when_and_where(ingest)}", ingest["detail"]]
    if ingest["new_runs"] is not None:
        runs = (f"{ingest[f'{kind}_runs']:,} {kind}" for kind in ("new", "extended", "unchanged"))
        facts.append(f"runs: {', '.join(runs)}; {text.plural(ingest['records'], 'record')} added")
    if ingest["repeats"] > 1:
        since = text.moment(ingest["first_started_at"])
        facts.append(f"the same {ingest['repeats']:,} times in a row, since {since} UTC")
    return facts


def list_ingests(db: Client, path: str | os.PathLike[str] | None, *, limit: int | None) -> Rows:
    """The log of ingests, newest first."""
    return db.query(f"{_LOG} ORDER BY ingest_id DESC", _where(path), limit)


def ingest_status(
    db: Client, path: str | os.PathLike[str] | None, *, max_age: timedelta | None, strict: bool
) -> IngestStatus:
    """Judges the last ingest."""
    where = _where(path)
    latest = f"{_LOG} AND outcome <> 'running' ORDER BY coalesce(finished_at, started_at) DESC"
    last = db.row(f"{latest} LIMIT 1", where)
    if last is not None and last["finished_at"] is None:
        # One that ended between the query's snapshot and its look at the locks seems dead.
        last = db.row(f"{latest} LIMIT 1", where)
    running = db.query(f"{_LOG} AND outcome = 'running' ORDER BY ingest_id", where)
    age = db.value(
        f"SELECT now() - max(finished_at) FROM ({_LOG}) AS log WHERE new_runs IS NOT NULL",
        where,
    )
    damaged = db.query(_KNOWN_PROBLEMS, where).column("file")
    known_problems = len(_not_removed(db, damaged) if strict else damaged)
    if last is None:
        subject = "No ingest" if path is None else f"No ingest of {where['path']}"
        reason = f"{subject} has ended yet."
        return IngestStatus(Verdict.UNKNOWN, [reason], None, running, None, known_problems)
    reasons = [_FAILURES[last["outcome"]]] if last["outcome"] in _FAILURES else []
    if max_age is not None and (age is None or age > max_age):
        reasons.append("No ingest has run to its end within the maximum age.")
    if strict and last["outcome"] == IngestOutcome.WAITING:
        reasons.append("The watcher finds no input at a path.")
    if strict and known_problems and last["outcome"] != IngestOutcome.PROBLEMS:
        reasons.append("There is known damage; see the view ingest_problems.")
    verdict = Verdict.FAILING if reasons else Verdict.OK
    return IngestStatus(verdict, reasons, last, running, age, known_problems)


def _not_removed(db: Client, files: list[str]) -> list[str]:
    """Leaves out this machine's files that are gone, since their folder may get no scan."""
    roots = db.query(
        "SELECT DISTINCT rtrim(path, '/') || '/' AS root FROM ingests, unnest(paths) AS path"
        " WHERE host = %s AND path ^@ '/'",
        [storable(socket.gethostname())],
    )
    local = tuple(roots.column("root"))
    return [file for file in files if not f"{file}/".startswith(local) or not _is_gone(file)]


def _is_gone(file: str) -> bool:
    try:
        os.lstat(file)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def _where(path: str | os.PathLike[str] | None) -> dict[str, str | None]:
    return {"path": None if path is None else storable(logged_path(os.fspath(path)))}
