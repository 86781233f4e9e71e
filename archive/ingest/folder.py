"""Ingests one log folder: identifies its inputs, reads them run by run, and analyses each run."""

from collections.abc import Container
from contextlib import suppress
from dataclasses import replace
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO

from archive.analysis.stages import analyse
from archive.db.database import Connection
from archive.db.locks import run_lock
from archive.db.partitions import ensure_partitions
from archive.db.statistics import refresh_statistics
from archive.formats.detection import FileFormat
from archive.ingest.archived_files import archived_files
from archive.ingest.importer import Plan, Task
from archive.ingest.importers.dumps.importer import plan_dumps
from archive.ingest.importers.endings import plan_endings
from archive.ingest.importers.event_files import plan_event_files
from archive.ingest.importers.message_files import MessagePlanner
from archive.ingest.options import IngestOptions
from archive.ingest.problems import (
    clear_moved_problems,
    clear_path_problems,
    path_source,
    record_problems,
)
from archive.ingest.progress import Progress
from archive.ingest.registry import DELETED, Registry
from archive.ingest.renaming import give_to_newest
from archive.ingest.report import IngestReport, Outcome, RunReport
from archive.ingest.restoring import absorb_run, left_out, not_reread, not_restored, reread_run
from archive.ingest.scan import DUMP, Found, LogFolder, remember
from archive.ingest.writer import RunWriter

_SPOOL_MEMORY_BYTES = 32 << 20
# Below these, even a bad plan analyses a run in less time than analysing takes.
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
    if not plan.awaits_dump:
        MessagePlanner(registry, plan, spool).add(inputs, folder.bystanders)
        events = (f for f in inputs if f.kind == FileFormat.EVENTS)
        plan_event_files(connection, registry, events, plan)
    plan_endings(connection, registry, folder, plan)


def _with_all_files_of(run_ids: Container[int | None], folder: LogFolder) -> LogFolder:
    """The folder, with every file of these runs to be read whether it has changed or not."""
    files = {f.file.path: f for f in folder.bystanders if f.run_id in run_ids}
    files |= {f.file.path: f for f in folder.inputs}
    inputs = (
        replace(found, is_unchanged=False) if found.run_id in run_ids else found
        for _, found in sorted(files.items())
    )
    return replace(folder, inputs=tuple(inputs))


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
        connection = self._connection
        with SpooledTemporaryFile(_SPOOL_MEMORY_BYTES) as spool:
            plan_folder(connection, self._registry, self._folder, self._plan, spool)
            self._give_name()
            mended = {
                run_id: files for run_id in self._plan.tasks if (files := self._mended(run_id))
            }
            if mended:
                self._plan = Plan()
                whole = _with_all_files_of(mended, self._folder)
                plan_folder(connection, self._registry, whole, self._plan, spool)
            plan = self._plan
            for run_id, tasks in plan.tasks.items():
                with run_lock(connection, run_id):
                    self._ingest_run(run_id, tasks, mended.get(run_id, []))
        with connection.transaction():
            for path, (owner, problems) in plan.problems.items():
                self._report.problems += record_problems(
                    connection, owner, path_source(path), problems
                )
            self._finish_with([replace(found, run_id=None) for found in plan.idle])
        self._report.waiting = plan.waiting
        return self._report

    def _give_name(self) -> None:
        if self._options.name is None or not self._plan.tasks:
            return
        run_ids = {*self._plan.tasks, *(f.run_id for f in self._folder.inputs if f.run_id)}
        renamed = give_to_newest(self._connection, self._folder.run_name, run_ids)
        self._report.renamed = [e for e in renamed if e.run_id not in self._registry.created]

    def _mended(self, run_id: int) -> list[Found]:
        """The run's files that now hold records where it has damage."""
        tasks = self._plan.tasks[run_id]
        mended = [found for task in tasks if task.supersedes for found in task.files]
        if self._connection.execute("SELECT FROM problems WHERE run_id = %s", [run_id]).rowcount:
            changed = [found for task in tasks for found in task.files if not found.is_unchanged]
            for old in archived_files(self._connection, run_id):
                for found in changed:
                    with suppress(OSError):  # Reading the file will report it.
                        if old.gaps and old.is_at(found.file) and old.is_mended_in(found.file):
                            mended.append(found)
        return mended

    def _ingest_run(self, run_id: int, tasks: list[Task], mended: list[Found]) -> None:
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
                reason = self._reread(tasks, writer)
                is_restored = reason is None
                writer.new_problems += [not_restored(files[0], reason)] if reason else []
            elif mended:
                self._mend(tasks, writer, mended)
            else:
                self._read(tasks, writer)
        is_left_pruned = is_pruned and not is_restored
        if is_left_pruned:
            self._note_growth(tasks, writer)
        else:
            for other in sorted(self._plan.provisional_runs[run_id] - {run_id}):
                absorb_run(writer, other, files)
                [(name,)] = connection.execute("SELECT name FROM runs WHERE run_id = %s", [run_id])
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
        added = +writer.added if is_pruned else writer.added - writer.replaced_totals
        self._report.runs.append(RunReport(run_id, name, outcome, added))

    def _mend(self, tasks: list[Task], writer: RunWriter, mended: list[Found]) -> None:
        """Records cannot be slipped in, since they change the positions and steps of later ones."""
        if reason := self._reread(tasks, writer):
            self._read([task for task in tasks if not task.supersedes], writer)
            # None of them counts as seen, so every scan tries again.
            for found in mended:
                problems = [not_reread(found, reason)] if found is mended[0] else []
                self._plan.problems[found.file.path] = (writer.run_id, problems)

    def _reread(self, tasks: list[Task], writer: RunWriter) -> str | None:
        files = [found for task in tasks for found in task.files]
        superseded = {task.supersedes for task in tasks if task.supersedes}
        return reread_run(writer, files, superseded, partial(self._read, tasks, writer))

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
        analyse(self._connection, writer.run_id)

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
