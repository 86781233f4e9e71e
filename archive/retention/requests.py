"""Keeping the archive small and sound: pruning, pinning and verifying."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import TYPE_CHECKING

from psycopg.types.json import Jsonb

from archive.analysis.runs.references import Run, RunRef, refuse_pinned, resolve, retire_name
from archive.db.client import Client
from archive.db.rows import Rows
from archive.errors import UsageError

if TYPE_CHECKING:
    from archive.retention.space import Reclaimed

# Pinned and pruned runs keep their places among the newest, so that repeating prunes no more.
_CHOSEN = """
    SELECT run, started_at, is_pinned, detail_bytes, run_id
    FROM (
        SELECT run_id, run, started_at, is_pinned, pruned_at,
            coalesce(started_at, archived_at) AS dated,
            row_number() OVER (ORDER BY coalesce(started_at, archived_at) DESC, run_id DESC) AS nth
        FROM run_summary
        WHERE tags @> %(tags)s AND (%(ids)s::int[] IS NULL OR run_id = ANY(%(ids)s::int[]))
    ) AS matching
    LEFT JOIN run_sizes USING (run_id)
    WHERE pruned_at IS NULL AND nth > %(keep)s
        AND (%(age)s::interval IS NULL OR now() - dated > %(age)s::interval)
    ORDER BY nth DESC
"""


@dataclass(frozen=True, slots=True)
class PruneReport:
    # run, started_at, outcome (pruned, would_prune or pinned), detail_bytes, run_id; oldest first.
    # A dry run adds has_files: whether the files to restore from are still where they were read.
    runs: Rows
    # None in a dry run.
    space: "Reclaimed | None"


class Verdicts(Rows):
    """One row for each verified run: run, verdict, mismatches, unchecked, is_repairable, run_id."""

    @property
    def is_sound(self) -> bool:
        return "mismatch" not in self.column("verdict")


def prune_runs(
    db: Client,
    *runs: RunRef,
    older_than: timedelta | None = None,
    tags: Mapping[str, str] | None = None,
    keep_last: int | None = None,
    dry_run: bool = False,
) -> PruneReport:
    """Drops the detail of the runs that meet every given criterion, and frees its space.

    `keep_last` spares that many of the newest runs with the tags. Pinned runs are spared.
    """
    from archive.retention.pruning import prune_run  # It imports SQLAlchemy, which is slow.
    from archive.retention.restorable import have_files

    if not runs and not tags and older_than is None and keep_last is None:
        raise UsageError(
            "Say what to prune: name runs, or give --older-than, --tag or --keep-last."
        )
    if (keep_last or 0) < 0 or (older_than or timedelta()) < timedelta():
        raise UsageError("An age or a number of runs cannot be negative.")
    criteria = {
        "ids": [resolve(db, run, exact=True).run_id for run in runs] or None,
        "tags": Jsonb({key: str(value) for key, value in (tags or {}).items()}),
        "age": older_than,
        "keep": keep_last or 0,
    }
    rows = []
    for name, started_at, is_pinned, size, run_id in db.query(_CHOSEN, criteria).tuples:
        outcome = "pinned" if is_pinned else "would_prune" if dry_run else "pruned"
        if outcome == "pruned":
            with db.making_room() as connection:
                if not prune_run(connection, run_id):
                    continue
        rows.append((name, started_at, outcome, size, run_id))
    columns = ["run", "started_at", "outcome", "detail_bytes", "run_id"]
    if not dry_run:
        return PruneReport(Rows(columns, rows), free_space(db))
    with db.connected() as connection:
        has_files = have_files(connection, [row[-1] for row in rows])
    rows_with_files = [(*row, has_files[row[-1]]) for row in rows]
    return PruneReport(Rows([*columns, "has_files"], rows_with_files), None)


def delete_run(db: Client, run: RunRef, *, reclaim: bool = True) -> Run:
    """Removes a run that is not pinned. Its files stay, and later scans pass over them.

    To delete many, pass `reclaim=False` and call `reclaim_space` once at the end.
    """
    from archive.db.removal import drop_run  # It imports SQLAlchemy, which is slow.

    found = resolve(db, run, exact=True)
    refuse_pinned([found])
    with db.making_room() as connection:
        retire_name(connection, found.name)
        if not drop_run(connection, found.run_id):
            refuse_pinned([replace(found, is_pinned=True)])
    if reclaim:
        free_space(db)
    return found


def free_space(db: Client) -> "Reclaimed":
    """Gives the room of whatever was pruned or deleted back to the file system."""
    from archive.retention.space import reclaim_space

    server = db.server
    with db.making_room() as connection:
        return reclaim_space(connection, server.disk.free_bytes if server else None)


def pin_run(db: Client, run: RunRef) -> Run:
    """Protects the run from pruning and deleting."""
    return _set_pinned(db, run, True)


def unpin_run(db: Client, run: RunRef) -> Run:
    return _set_pinned(db, run, False)


def verify_runs(db: Client, *runs: RunRef, repair: bool = False) -> Verdicts:
    """Recounts the runs, by default all. Only `repair` changes anything: derived facts.

    The verdict is ok, mismatch, repaired, or partly_checked for the reason in `unchecked`.
    """
    from archive.retention.verification import verify_run

    rows = []
    for run_id in _ids_or_all(db, runs):
        with db.connected() as connection:
            found = verify_run(connection, run_id, repair=repair)
        if found is not None:
            sound = "partly_checked" if found.unchecked else "ok"
            unsound = "repaired" if repair and found.is_repairable else "mismatch"
            verdict = unsound if found.mismatches else sound
            facts = (list(found.mismatches), found.unchecked, found.is_repairable)
            rows.append((found.run, verdict, *facts, run_id))
    columns = ["run", "verdict", "mismatches", "unchecked", "is_repairable", "run_id"]
    return Verdicts(columns, rows)


def _ids_or_all(db: Client, runs: Iterable[RunRef]) -> list[int]:
    named = list(dict.fromkeys(resolve(db, run).run_id for run in runs))
    return named or db.query("SELECT run_id FROM runs ORDER BY run_id").column("run_id")


def _set_pinned(db: Client, run: RunRef, is_pinned: bool) -> Run:
    found = resolve(db, run, exact=not is_pinned)
    with db.connected() as connection:
        connection.execute(
            "UPDATE runs SET is_pinned = %s WHERE run_id = %s", [is_pinned, found.run_id]
        )
    return resolve(db, found)
