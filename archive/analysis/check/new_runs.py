"""Judges each finished run that has no verdict against its series, and stores the verdict."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from archive.analysis.check import news
from archive.analysis.check.failures import Failure, all_failures, main_failures
from archive.analysis.check.queries import check_run, listed
from archive.analysis.check.result import CheckResult, Outcome, Verdict
from archive.analysis.check.scope import IN_SCOPE, Scope
from archive.analysis.compare.thresholds import Thresholds
from archive.analysis.runs.references import RunRef, resolve
from archive.db.client import Client
from archive.db.locks import verdict_transaction
from archive.db.rows import Row, Rows

# The totals grow too when a file that release 0.1 read yields more.
_RECORDS = """(
    (SELECT coalesce(sum(next_seq), 0) FROM files WHERE run_id = r.run_id)
    + (SELECT coalesce(sum(scalars + node_stats), 0) FROM run_totals WHERE run_id = r.run_id)
)"""
_DUE = f"""
    SELECT r.run_id, r.name, {_RECORDS} AS records
    FROM runs AS r LEFT JOIN checks AS c USING (run_id)
    WHERE c.records IS DISTINCT FROM {_RECORDS}
"""
_LAST_JUDGED = """
    SELECT c.failures, c.failure_values
    FROM _earlier_in_series(%(run)s) WITH ORDINALITY AS earlier (run_id, age)
    JOIN checks AS c USING (run_id)
    WHERE %(part)s::text IS NULL OR %(part)s = ANY(c.judged_parts)
    ORDER BY age LIMIT 1
"""
_STORE = """
    INSERT INTO checks VALUES (
        %(run_id)s, %(verdict)s, %(is_repeat)s, now(), %(summary)s, %(detail)s,
        %(next_command)s, %(records)s, %(judged_parts)s, %(failures)s, %(failure_values)s,
        %(delivered_to)s, %(notified_at)s
    )
"""


@dataclass(frozen=True)
class Judged:
    """One run's check, with the row of `check_results` that it left."""

    result: CheckResult
    stored: Row
    # It fails, and neither as the run before it did nor as it did itself before it grew.
    is_news: bool


@dataclass(frozen=True)
class NewChecks:
    """What one call of `Archive.check_new` judged, oldest first, and the runs that must wait."""

    judged: tuple[Judged, ...]
    unfinished: tuple[str, ...]
    # The rows of check_results of the runs that it judged.
    rows: Rows

    @property
    def news(self) -> list[Judged]:
        return [each for each in self.judged if each.is_news]


def check_new_runs(
    db: Client,
    scope: Scope,
    last: int | None,
    parts: Iterable[str] | None,
    accept: Iterable[str],
    thresholds: Thresholds,
) -> NewChecks:
    """Judges the runs that are due, oldest first. Each verdict commits by itself."""
    parts, accept = None if parts is None else listed(parts), listed(accept)
    judged, unfinished = [], []
    for run_id in _due_runs(db, scope):
        with db.connected() as connection, verdict_transaction(connection):
            # Another job may have judged it meanwhile. The lock keeps it from being deleted.
            due = db.row(f"{_DUE} AND r.run_id = %s FOR KEY SHARE OF r", [run_id])
            if due is None:
                continue
            if db.value("SELECT _is_ready(%s)", [run_id]):
                result = check_run(db, run_id, None, None, last, parts, accept, thresholds)
                judged.append(_store(db, due, result))
            else:
                unfinished.append(due["name"])
    rows = db.query(
        "SELECT c.* FROM unnest(%s::integer[]) WITH ORDINALITY AS given (run_id, place)"
        " JOIN check_results AS c USING (run_id) ORDER BY place",
        [[each.stored["run_id"] for each in judged]],
    )
    return NewChecks(tuple(judged), tuple(unfinished), rows)


def list_check_results(db: Client, run: RunRef | None, limit: int | None, offset: int) -> Rows:
    """The stored verdicts, of the latest run first."""
    return db.query(
        "SELECT c.* FROM check_results AS c JOIN _series_members USING (run_id)"
        " WHERE run_id = coalesce(%s, run_id) ORDER BY ordered_at DESC, run_id DESC",
        [None if run is None else resolve(db, run).run_id],
        limit,
        offset,
    )


def _due_runs(db: Client, scope: Scope) -> list[int]:
    query = (
        f"SELECT run_id FROM ({_DUE}) AS due JOIN ({IN_SCOPE}) AS members USING (run_id)"
        " ORDER BY ordered_at, run_id"
    )
    return db.query(query, scope.params).column("run_id")


def _store(db: Client, due: Row, result: CheckResult) -> Judged:
    run_id, main, failures = due["run_id"], main_failures(result), all_failures(result)
    fresh = [each for each in main if not _repeats_last_run(db, run_id, each)]
    former = db.row("DELETE FROM checks WHERE run_id = %s RETURNING *", [run_id])
    is_news = any(not each.repeats(_failed_in(former)) for each in fresh)
    # News that a run gave before it grew stays delivered.
    delivery = former if former and not is_news else {"delivered_to": [], "notified_at": None}
    has_failed = result.verdict is Verdict.FAIL
    with db.connected() as connection:
        connection.execute(
            _STORE,
            {
                **delivery,
                **due,
                "verdict": result.verdict.value,
                "is_repeat": has_failed and not fresh,
                "summary": news.summary(result, fresh or main),
                "detail": news.detail(db, result, fresh or main),
                "next_command": news.next_command(db, result, fresh or main),
                "judged_parts": [p for p, o in result.outcomes.items() if o != Outcome.NOT_JUDGED],
                "failures": [each.key for each in failures],
                "failure_values": [each.value for each in failures],
            },
        )
    [stored] = db.query("SELECT * FROM check_results WHERE run_id = %s", [run_id])
    return Judged(result, stored, is_news)


def _repeats_last_run(db: Client, run_id: int, failure: Failure) -> bool:
    """A run that could not be judged in this part, such as one without a capture, is passed over.

    That does not hold for a crash: a run that ends well says nothing of its ending.
    """
    part = None if failure.row["metric"] == "ending" else failure.part.value
    return failure.repeats(_failed_in(db.row(_LAST_JUDGED, {"run": run_id, "part": part})))


def _failed_in(check: Row | None) -> Mapping[str, float]:
    return dict(zip(check["failures"], check["failure_values"], strict=True)) if check else {}
