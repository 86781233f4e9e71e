"""Ingests one log folder: identifies its inputs, reads them run by run, and settles each run."""

from dataclasses import replace
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO

from archive.derive import settle
from archive.formats.detection import FileFormat
from archive.ingest.dumps.file_sets import plan_dumps
from archive.ingest.event_files import plan_event_files
from archive.ingest.message_files import MessagePlanner
from archive.ingest.options import IngestOptions
from archive.ingest.plan import Plan, Task
from archive.ingest.problems import (
    clear_moved_problems,
    clear_path_problems,
    path_source,
    record_problems,
)
from archive.ingest.progress import Progress
from archive.ingest.registry import DELETED, Registry
from archive.ingest.report import IngestReport, Outcome, RunReport
from archive.ingest.restoring import left_out, restore_run
from archive.ingest.scan import DUMP, Found, LogFolder, remember
from archive.ingest.writer import RunWriter
from archive.store.database import Connection
from archive.store.locks import run_lock
from archive.store.partitions import ensure_partitions
from archive.store.statistics import refresh_statistics

_SPOOL_MEMORY_BYTES = 32 << 20
# Below these, even a bad plan settles a run in less time than analysing takes.
_WORTH_ANALYSING = {"graph_ops": 1000, "executions": 5000, "node_stats": 5000, "tensors": 100_000}


def ingest_folder(
    connection: Connection, folder: LogFolder, options: IngestOptions, progress: Progress
) -> IngestReport:
    """Reports only the runs that it had to look into. Safe to repeat, and to run twice at once."""
    return _FolderIngest(connection, folder, options, progress).run()


def plan_folder(
    connection: Connection, registry: Registry, folder: LogFolder, plan: Plan, spool: IO[bytes]
) -> None:
    """Writes nothing but through the registry. Dumps go first, since profiles may join them."""
    inputs = folder.inputs
    plan_dumps(connection, registry, (f for f in inputs if f.kind == DUMP), plan)
    MessagePlanner(registry, plan, spool).add(inputs, folder.bystanders)
    plan_event_files(registry, (f for f in inputs if f.kind == FileFormat.EVENTS), plan)


class _FolderIngest:
    def __init__(
        self, connection: Connection, folder: LogFolder, options: IngestOptions, progress: Progress
    ) -> None:
        self._connection = connection
        self._folder = folder
        self._options = options
        self._progress = progress
        self._registry = Registry(connection, folder.run_name, options.tags, options.restore)
        self._plan = Plan()
        self._report = IngestReport()

    def run(self) -> IngestReport:
        connection, plan = self._connection, self._plan
        with SpooledTemporaryFile(_SPOOL_MEMORY_BYTES) as spool:
            plan_folder(connection, self._registry, self._folder, plan, spool)
            for run_id, tasks in plan.tasks.items():
                with run_lock(connection, run_id):
                    self._ingest_run(run_id, tasks)
        with connection.transaction():
            for path, (owner, problems) in plan.problems.items():
                self._report.problems += record_problems(
                    connection, owner, path_source(path), problems
                )
            self._finish_with([replace(found, run_id=None) for found in plan.idle])
        self._report.waiting = plan.waiting
        return self._report

    def _ingest_run(self, run_id: int, tasks: list[Task]) -> None:
        connection = self._connection
        files = [found for task in tasks for found in task.files]
        state = connection.execute(
            "SELECT name, pruned_at IS NOT NULL FROM runs WHERE run_id = %s", [run_id]
        ).fetchone()
        if run_id == DELETED or state is None:
            self._plan.idle += files
            self._report.deleted.append(self._folder.path)
            return
        name, is_pruned = state
        writer = RunWriter(connection, run_id, self._options, self._progress)
        is_restored = False
        if not is_pruned or self._options.restore:
            self._progress.reading(name)
            ensure_partitions(connection, run_id)
            if is_pruned:
                is_restored = restore_run(writer, files, partial(self._read, tasks, writer))
            else:
                self._read(tasks, writer)
        is_left_pruned = is_pruned and not is_restored
        if is_left_pruned:
            self._note_growth(tasks, writer)
        sound = [found for found in files if found.file.path not in self._plan.problems]
        if not is_left_pruned:
            clear_moved_problems(connection, run_id, {found.file.name for found in sound})
        self._finish_with([replace(found, run_id=run_id) for found in sound])
        self._report.problems += writer.new_problems
        if is_pruned:
            outcome = Outcome.RESTORED if is_restored else Outcome.PRUNED
        elif run_id in self._registry.created:
            outcome = Outcome.NEW
        else:
            outcome = Outcome.EXTENDED if writer.has_grown else Outcome.UNCHANGED
        self._report.runs.append(RunReport(run_id, name, outcome, +writer.added))

    def _note_growth(self, tasks: list[Task], writer: RunWriter) -> None:
        """One problem stands for all the grown files, and none of them counts as seen."""
        grown = []
        for task in tasks:
            for found in task.files:
                with self._plan.trying(found, writer.run_id):
                    if task.has_outgrown(writer, found):
                        grown.append(found)
        for found in grown:
            problems = [left_out(found)] if found is grown[-1] else []
            self._plan.problems[found.file.path] = (writer.run_id, problems)

    def _read(self, tasks: list[Task], writer: RunWriter) -> None:
        for task in tasks:
            self._perform(task, writer)
        if any(writer.added[name] >= count for name, count in _WORTH_ANALYSING.items()):
            refresh_statistics(self._connection)
        settle(self._connection, writer.run_id)

    def _perform(self, task: Task, writer: RunWriter) -> None:
        if not task.files:
            task.perform(writer)
            return
        first, *others = task.files
        with self._plan.trying(first, writer.run_id):
            task.perform(writer)
            return
        for found in others:
            self._plan.problems.setdefault(found.file.path, (writer.run_id, []))

    def _finish_with(self, files: list[Found]) -> None:
        if files:
            paths = {found.file.path for found in files}
            clear_path_problems(self._connection, paths - self._plan.problems.keys())
            remember(self._connection, files)
