"""Gives a pruned run the metrics that it never had, as if they had been read before the pruning."""

from collections.abc import Callable

from archive.analysis.marks import Marks
from archive.analysis.metrics.rollups import roll_up_metrics
from archive.db.partitions import ensure_partitions
from archive.db.run_tables import delete_rows
from archive.db.tables.metrics import scalar_blocks
from archive.ingest.problems import FailedFiles
from archive.ingest.writer import RunWriter


def add_first_metrics(load: Callable[[RunWriter], None], writer: RunWriter) -> None:
    """Has `load` read the run's event files, if none has had its summaries read: all or nothing.

    That is so for the runs of release 0.1, and the history of a metric needs the old runs most.
    """
    connection, run_id = writer.connection, writer.run_id
    if connection.execute("SELECT FROM event_files WHERE run_id = %s", [run_id]).rowcount:
        return
    ensure_partitions(connection, run_id)
    trial = RunWriter(connection, run_id, writer.options, writer.progress, FailedFiles())
    with connection.transaction() as transaction:
        load(trial)
        # A profile needs the whole analysis, which a pruned run cannot have again.
        if trial.added["profiles"] or trial.failed.problems:
            transaction.force_rollback = True
            return
        roll_up_metrics(Marks(connection, run_id))
        delete_rows(connection, run_id, [scalar_blocks])
        connection.execute("UPDATE runs SET is_settled = true WHERE run_id = %s", [run_id])
    writer.added += trial.added
    writer.new_problems += trial.new_problems
