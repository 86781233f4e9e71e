"""Chooses old runs, and reduces each to what has been derived from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from functools import cache
from typing import Any

import sqlalchemy as sa

from archive import text
from archive.analysis.runs.references import RunRef, resolve, some_of
from archive.analysis.stages import analyse, reanalyse
from archive.db import core
from archive.db.client import Client
from archive.db.database import Connection
from archive.db.locks import run_lock
from archive.db.rows import Rows
from archive.db.run_tables import DETAIL_TABLES, delete_rows, forget_marks
from archive.db.tables.rollups import run_sizes
from archive.db.tables.runs import run_tags, runs
from archive.errors import ArchiveError, UsageError
from archive.files.listing import Folder, UnlistableError, walk
from archive.retention.space import Reclaimed, free_space

_UNFINISHED = """
    INSERT INTO caveats (run_id, kind, detail, remedy, hides_faults) VALUES (
        %s, 'pruned_unfinished',
        'It was pruned after an interrupted ingest, so its summaries may cover only part of it.',
        'Ingest its files again with --restore.', true)
"""


class PruneOutcome(StrEnum):
    PRUNED = "pruned"
    WOULD_PRUNE = "would_prune"
    PINNED = "pinned"


@dataclass(frozen=True, slots=True)
class PruneReport:
    # run, started_at, outcome (a PruneOutcome's value), detail_bytes, run_id; oldest first.
    # A dry run adds has_files: whether the files to restore from are still where they were read.
    runs: Rows
    # None in a dry run.
    space: Reclaimed | None

    def question(self) -> str | None:
        """Asks whether to prune the runs of a dry run, and says how many could not come back."""
        due = [run for run in self.runs if run["outcome"] == PruneOutcome.WOULD_PRUNE]
        if not due:
            return None
        lost = [run["run"] for run in due if run["has_files"] is False]
        unknown = sum(run["has_files"] is None for run in due)
        said = [f"This prunes {text.plural(len(due), 'run')}: {some_of([r['run'] for r in due])}."]
        if lost:
            have = "has" if len(lost) == 1 else "have"
            said.append(f"{len(lost):,} {have} no files left to restore from: {some_of(lost)}.")
        if unknown:
            said.append(f"The files of {unknown:,} are in a store that cannot be reached now.")
        if not lost and not unknown:
            said.append("The files to restore from are all in place.")
        return " ".join([*said, "Prune?"])


def prune_runs(
    db: Client,
    named: Sequence[RunRef],
    older_than: timedelta | None,
    tags: Mapping[str, str],
    keep_last: int | None,
    *,
    dry_run: bool,
) -> PruneReport:
    """Drops the detail of the runs that meet every given criterion, and frees its space."""
    if not named and not tags and older_than is None and keep_last is None:
        raise UsageError(
            "Say what to prune: name runs, or give --older-than, --tag or --keep-last."
        )
    if (keep_last or 0) < 0 or (older_than or timedelta()) < timedelta():
        raise UsageError("An age or a number of runs cannot be negative.")
    run_ids = [resolve(db, run, exact=True).run_id for run in named]
    chosen = db.query(*core.compiled(_select_runs(run_ids, older_than, tags, keep_last)))
    rows = []
    for name, started_at, is_pinned, run_id, size in chosen.tuples:
        if is_pinned:
            outcome = PruneOutcome.PINNED
        elif dry_run:
            outcome = PruneOutcome.WOULD_PRUNE
        else:
            outcome = PruneOutcome.PRUNED
            with db.making_room() as connection:
                if not prune_run(connection, run_id):
                    continue
        rows.append((name, started_at, outcome.value, size, run_id))
    columns = ["run", "started_at", "outcome", "detail_bytes", "run_id"]
    if not dry_run:
        return PruneReport(Rows(columns, rows), free_space(db))
    with db.connected() as connection:
        has_files = _have_files(connection, chosen.column("run_id"))
    rows_with_files = [(*row, has_files[row[-1]]) for row in rows]
    return PruneReport(Rows([*columns, "has_files"], rows_with_files), None)


def _select_runs(
    run_ids: list[int], older_than: timedelta | None, tags: Mapping[str, str], keep_last: int | None
) -> sa.Select[Any]:
    """Selects the unpruned runs that meet the criteria, oldest first."""
    dated = sa.func.coalesce(runs.c.started_at, runs.c.archived_at)
    matching = sa.select(runs.c.run_id).order_by(dated.desc(), runs.c.run_id.desc())
    if run_ids:
        matching = matching.where(runs.c.run_id == sa.any_(sa.cast(run_ids, sa.ARRAY(sa.Integer))))
    for key, value in tags.items():
        tagged = sa.select(run_tags.c.run_id).filter_by(key=key, value=str(value))
        matching = matching.where(runs.c.run_id.in_(tagged))
    # Pinned and pruned runs keep their places among the newest, so that repeating prunes no more.
    unspared = matching.offset(sa.cast(keep_last or 0, sa.BigInteger)).correlate(None)
    chosen = (
        sa.select(runs.c.name, runs.c.started_at, runs.c.is_pinned, runs.c.run_id)
        .add_columns(run_sizes.c.detail_bytes)
        .outerjoin_from(runs, run_sizes)
        .where(runs.c.run_id.in_(unspared), runs.c.pruned_at.is_(None))
        .order_by(dated, runs.c.run_id)
    )
    return chosen if older_than is None else chosen.where(sa.func.now() - dated > older_than)


def prune_run(connection: Connection, run_id: int) -> bool:
    """Prunes a run once any ingest of it has ended; False if it is pinned, pruned or gone."""
    with run_lock(connection, run_id), connection.transaction() as transaction:
        unanalysed = connection.execute(
            "SELECT FROM runs WHERE run_id = %s AND NOT is_settled AND pruned_at IS NULL", [run_id]
        )
        if unanalysed.rowcount:
            forget_marks(connection, run_id)
            analyse(connection, run_id)
            connection.execute(_UNFINISHED, [run_id])
        reanalyse(connection, run_id)
        marked = connection.execute(
            "UPDATE runs SET pruned_at = now()"
            " WHERE run_id = %s AND pruned_at IS NULL AND NOT is_pinned",
            [run_id],
        )
        if marked.rowcount:
            delete_rows(connection, run_id, DETAIL_TABLES)
        transaction.force_rollback = not marked.rowcount
    return bool(marked.rowcount)


def _have_files(connection: Connection, run_ids: Sequence[int]) -> dict[int, bool | None]:
    """Says whether all of each run's files are in place; None if their store is unreachable."""
    sizes_in = cache(_sizes_in)
    answers: dict[int, bool | None] = dict.fromkeys(run_ids, False)
    stored = connection.execute(
        "SELECT run_id, array_agg(path), array_agg(byte_offset) FROM files"
        " WHERE run_id = ANY(%s::int[]) AND byte_offset > 0 GROUP BY run_id",
        [list(run_ids)],
    )
    for run_id, paths, offsets in stored:
        try:
            answers[run_id] = all(
                sizes_in(path.rpartition("/")[0] or "/").get(path, 0) >= archived_bytes
                for path, archived_bytes in zip(paths, offsets, strict=True)
            )
        except ArchiveError:
            answers[run_id] = None
    return answers


def _sizes_in(folder: str) -> Mapping[str, int]:
    try:
        listing = next(walk(folder), None)
    except UnlistableError:
        return {}
    return {file.path: file.size for file in listing.files} if isinstance(listing, Folder) else {}
