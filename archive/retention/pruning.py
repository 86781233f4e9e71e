"""Reduces a run to what has been derived from it."""

from archive.analysis.stages import analyse, reanalyse
from archive.db.database import Connection
from archive.db.locks import run_lock
from archive.db.removal import drop_detail

_UNFINISHED = """
    INSERT INTO caveats (run_id, kind, detail, remedy, hides_faults) VALUES (
        %s, 'pruned_unfinished',
        'It was pruned after an interrupted ingest, so its summaries may cover only part of it.',
        'Ingest its files again with --restore.', true)
"""


def prune_run(connection: Connection, run_id: int) -> bool:
    """Waits for an ingest of the run. False if the run is pinned, pruned or gone by then."""
    with run_lock(connection, run_id), connection.transaction() as transaction:
        unanalysed = connection.execute(
            "SELECT FROM runs WHERE run_id = %s AND NOT is_settled AND pruned_at IS NULL", [run_id]
        )
        if unanalysed.rowcount:
            analyse(connection, run_id)
            connection.execute(_UNFINISHED, [run_id])
        reanalyse(connection, run_id)
        is_pruned = drop_detail(connection, run_id)
        transaction.force_rollback = not is_pruned
    return is_pruned
