"""Makes one run of several that have proved to be one training. It needs none of their files."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from archive.db import core
from archive.db.database import Connection
from archive.db.locks import registry_transaction, run_lock
from archive.db.partitions import ensure_partitions
from archive.db.run_tables import DETAIL_TABLES, RUN_TABLES, delete_rows, forget_marks
from archive.db.tables.runs import (
    caveats,
    former_names,
    problems,
    run_identities,
    run_totals,
    seen_files,
)
from archive.ingest.importer import OvertakenError
from archive.ingest.log_folders import log_folder
from archive.ingest.naming import keep_answering, undated
from archive.ingest.registry import inherit_labels, redate
from archive.ingest.writer import read_totals

# The counts of the rows that pruning drops, and that a run is analysed from.
_DETAIL_COUNTS = ("executions", "tensors", "node_stats", "scalars")
# The other's caveats say what it lacked alone.
_COPIED_TABLES = [table for table in RUN_TABLES if table not in (run_totals, caveats)]

_RUNS = """
    SELECT run_id, name, named_after, location, pruned_at IS NOT NULL FROM runs
    WHERE run_id = ANY(%b::int[]) ORDER BY started_at, run_id
"""
_COMBINE = """
    UPDATE runs AS r SET
        is_settled = r.is_settled AND o.is_settled,
        -- Whoever connects next analyses it, should this process not get that far.
        analysis_version = CASE WHEN r.pruned_at IS NULL THEN 0 ELSE r.analysis_version END,
        archived_at = least(r.archived_at, o.archived_at),
        tensorflow_version = coalesce(r.tensorflow_version, o.tensorflow_version)
    FROM runs AS o WHERE r.run_id = %s AND o.run_id = %s
"""
_PARTLY_PRUNED = """
    INSERT INTO caveats (run_id, kind, detail, remedy, hides_faults) VALUES (
        %s, 'partly_pruned', 'It was merged from a pruned run and one whose graphs are still kept.',
        'Ingest its files again with --restore.', false
    ) ON CONFLICT DO NOTHING
"""


@dataclass(frozen=True, slots=True)
class _Run:
    totals: Counter[str]
    run_id: int
    name: str
    named_after: str | None
    location: str
    is_pruned: bool

    @property
    def detail(self) -> int:
        return sum(self.totals[each] for each in _DETAIL_COUNTS)

    @property
    def name_rank(self) -> tuple[bool, bool]:
        """A name that somebody chose comes first, and then one without a time."""
        stem = undated(self.name)
        return log_folder(self.location).endswith(f"/{stem}"), stem != self.name


def merge_runs(connection: Connection, run_ids: Collection[int]) -> int | None:
    """Merges the runs in one transaction, and returns the one that is left, to be analysed.

    It keeps all tags, pins and names. Returns None, and leaves them apart, if only some of them
    have had their detail pruned: the whole could be neither analysed nor called pruned.
    """
    with ExitStack() as locks:
        for run_id in sorted(run_ids):
            locks.enter_context(run_lock(connection, run_id))
        rows = connection.execute(_RUNS, [list(run_ids)]).fetchall()
        if len(rows) < len(run_ids):
            raise OvertakenError
        runs = [_Run(read_totals(connection, row[0])[row[0]], *row) for row in rows]
        if len({run.is_pruned for run in runs if run.detail}) > 1:
            return None
        kept = max(runs, key=lambda run: (run.detail, not run.is_pruned, -run.run_id))
        others = [run for run in runs if run is not kept]
        ensure_partitions(connection, kept.run_id)
        with connection.transaction():
            for other in others:
                _move_rows(connection, other, kept.run_id)
            forget_marks(connection, kept.run_id)
            if kept.is_pruned and not all(run.is_pruned for run in others):
                connection.execute(_PARTLY_PRUNED, [kept.run_id])
            with registry_transaction(connection):
                _replace_runs(connection, runs, kept)
        return kept.run_id


def _move_rows(connection: Connection, other: _Run, run_id: int) -> None:
    """Ids are hashes of content, so a row that both runs have is the same row. Only outputs are
    numbered. Where derived rows differ, the analysis makes them anew."""
    [(outputs,)] = connection.execute(
        "SELECT coalesce(max(output_id) + 1, 0) FROM outputs WHERE run_id = %s", [run_id]
    )
    for table in _COPIED_TABLES:
        changed = {"run_id": sa.literal(run_id)}
        values = (
            each + outputs if each.name == "output_id" else changed.get(each.name, each)
            for each in table.columns
        )
        rows = sa.select(*values).where(table.c.run_id == other.run_id)
        copy = insert(table).from_select(table.columns.keys(), rows)
        core.execute(connection, copy.on_conflict_do_nothing() if table.primary_key else copy)
    sums = {name: run_totals.c[name] + count for name, count in other.totals.items()}
    core.execute(connection, run_totals.update().filter_by(run_id=run_id).values(sums))
    delete_rows(connection, other.run_id, DETAIL_TABLES)


def _replace_runs(connection: Connection, runs: Sequence[_Run], kept: _Run) -> None:
    run_id, named = kept.run_id, min(runs, key=lambda run: run.name_rank)
    for other in (run.run_id for run in runs if run is not kept):
        inherit_labels(connection, run_id, other)
        connection.execute(_COMBINE, [run_id, other])
        for table in (run_identities, problems, seen_files, former_names):
            core.execute(connection, table.update().filter_by(run_id=other).values(run_id=run_id))
        connection.execute("DELETE FROM runs WHERE run_id = %s", [other])
    connection.execute(
        "UPDATE runs SET name = %s, named_after = %s WHERE run_id = %s",
        [named.name, named.named_after, run_id],
    )
    keep_answering(connection, {run.name: run_id for run in runs if run is not named})
    redate(connection, [run_id])
