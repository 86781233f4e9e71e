"""Joins a recording with the training that its program logged in a folder of its own."""

from contextlib import suppress

from archive.analysis.reanalysis import reanalyse_runs
from archive.db.database import Connection
from archive.ingest.importer import OvertakenError
from archive.ingest.merging import merge_runs
from archive.ingest.naming import Renamed
from archive.ingest.registry import stored_runs

# Only where there is no doubt: a program may run a whole sweep, and containers share their pids.
_PAIRS = """
    WITH starts AS (
        SELECT DISTINCT ON (run_id, log_folder) run_id, log_folder, link, started_at
        FROM run_identities WHERE role = 'training' AND run_id IS NOT NULL
        ORDER BY run_id, log_folder, started_at
    ),
    pairs AS (
        SELECT e.run_id AS recording, t.run_id AS training,
            count(*) OVER (PARTITION BY e.run_id) + count(*) OVER (PARTITION BY t.run_id) AS claims
        FROM run_identities AS e JOIN starts AS t USING (link)
        WHERE e.role IN ('ending', 'lone_ending') AND e.run_id IS NOT NULL
            AND t.started_at BETWEEN floor(e.started_at) AND e.ended_at
    )
    SELECT recording, training FROM pairs WHERE claims = 2 AND recording <> training
"""
# `record` logs a loss too, at its own steps, which must not replace the points of the program's.
_KEEP_CURVES_APART = "UPDATE event_files SET split = 'recorded' WHERE run_id = %s AND split IS NULL"
_TOP_NAMES = """
    SELECT name FROM summary_tags JOIN event_files USING (run_id, file_id)
    WHERE run_id = %s AND split IS NULL AND kind = 'scalars'
"""


def join_recordings(connection: Connection) -> tuple[dict[int, int], list[Renamed]]:
    """Merges each recording with the one training that it began.

    Gives the run that each went into, and the names that have become second names.
    """
    merged: dict[int, int] = {}
    renamed: list[Renamed] = []
    for run_ids in connection.execute(_PAIRS).fetchall():
        runs = stored_runs(connection, run_ids).values()
        if any(run.is_pruned for run in runs):
            continue
        ours, theirs = (set(connection.execute(_TOP_NAMES, [each])) for each in run_ids)
        if ours & theirs:
            connection.execute(_KEEP_CURVES_APART, run_ids[:1])
        with suppress(OvertakenError):  # Another ingest has merged them.
            if kept := merge_runs(connection, run_ids):
                merged |= dict.fromkeys(run_ids, kept)
                for now in stored_runs(connection, [kept]).values():
                    lost = (run.name for run in runs if run.name != now.name)
                    renamed += (Renamed(kept, name, now.name, kept) for name in lost)
    if merged:
        reanalyse_runs(connection)
    return merged, renamed
