"""Brings stored runs up to date: one run for each training, with today's analysis."""

from collections.abc import Callable

from psycopg.errors import DiskFull

from archive.analysis.reanalysis import reanalyse_runs
from archive.db.analysis_version import UNDESCRIBED_RUNS, has_runs_to_upgrade, may_write
from archive.db.database import Connection
from archive.db.locks import registry_transaction
from archive.ingest.grouping import group_parts
from archive.ingest.importer import OvertakenError
from archive.ingest.importers.legacy import describe_legacy_run
from archive.ingest.merging import merge_runs
from archive.ingest.parts import related_parts
from archive.ingest.registry import match_runs
from archive.text import plural

_SHARED_FOLDERS = """
    SELECT log_folder FROM run_identities WHERE is_legacy AND role IS NOT NULL
    GROUP BY log_folder HAVING count(DISTINCT run_id) > 1
"""
_PARTLY_READ = """
    SELECT DISTINCT run_id FROM run_caveats WHERE kind IN ('summaries_unread', 'older_capture')
"""


def upgrade_runs(connection: Connection, notify: Callable[[str], None] | None = None) -> None:
    """Safe to interrupt and to repeat."""
    if has_runs_to_upgrade(connection) and may_write(connection):
        with registry_transaction(connection):
            for (run_id,) in connection.execute(UNDESCRIBED_RUNS).fetchall():
                describe_legacy_run(connection, run_id)
        merge_legacy_twins(connection, notify)
        if notify and (unread := connection.execute(_PARTLY_READ).rowcount):
            notify(
                f"Ingest your log folders again: release 0.1 left out the scalars, or part of the"
                f" capture, of {plural(unread, 'stored run')}."
            )


def merge_legacy_twins(
    connection: Connection, notify: Callable[[str], None] | None = None
) -> dict[int, int]:
    """Merges runs of release 0.1 that are one training. Gives the run that each went into."""
    merged: dict[int, int] = {}
    tell = notify or (lambda _: None)
    for (folder,) in connection.execute(_SHARED_FOLDERS).fetchall():
        for group in match_runs(group_parts(related_parts(connection, folder).values())):
            try:
                if len(group.run_ids) > 1 and (kept := merge_runs(connection, group.run_ids)):
                    merged |= dict.fromkeys(group.run_ids, kept)
            except OvertakenError:
                continue  # Another process has merged them.
            except DiskFull:
                # It must not stop every command, `delete` included.
                tell(f"The runs of {folder} could not be merged, because the disk is full.")
    if merged:
        count = plural(len(set(merged.values())), "training")
        tell(f"{len(merged):,} stored runs were parts of {count}. All their names still work.")
    reanalyse_runs(connection, notify)
    return merged
