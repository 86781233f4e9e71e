"""Ingests one log folder: identifies its files, loads them run by run, and analyses each run."""

from collections import defaultdict
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from tempfile import SpooledTemporaryFile
from typing import Any

from archive.analysis.reanalysis import reanalyse_runs
from archive.analysis.stages import analyse
from archive.db.database import Connection
from archive.db.locks import run_lock
from archive.db.partitions import ensure_partitions
from archive.db.statistics import refresh_statistics
from archive.formats.text import storable
from archive.ingest.archived_files import archived_files
from archive.ingest.importer import OvertakenError
from archive.ingest.importers import IMPORTERS, importer_of
from archive.ingest.merging import merge_runs
from archive.ingest.naming import give_to_newest, release_name
from archive.ingest.options import IngestOptions
from archive.ingest.parts import DELETED, look_up
from archive.ingest.plan import Input, LogFolder, Plan
from archive.ingest.problems import Problem, clear_moved_problems, clear_path_problems
from archive.ingest.progress import Progress
from archive.ingest.registry import Registry, StoredRun, distribute_inputs, regroup, stored_runs
from archive.ingest.report import FolderReport, Outcome, RunReport
from archive.ingest.restoring import reread_run
from archive.ingest.seen_files import ScannedFile, remember
from archive.ingest.splitting import take_out
from archive.ingest.writer import RunWriter

_SPOOL_MEMORY_BYTES = 8 << 20
# Below these, even a bad query plan analyses a run in less time than fresh statistics take.
_WORTH_STATISTICS = {"graph_ops": 1000, "executions": 5000, "node_stats": 5000, "tensors": 100_000}

Inputs = Sequence[Input[Any]]


def ingest_folder(
    connection: Connection, folder: LogFolder, options: IngestOptions, progress: Progress
) -> FolderReport:
    """Archives the new records of one log folder. Safe to repeat, and to run twice at once."""
    registry = Registry()
    while True:
        with suppress(OvertakenError), SpooledTemporaryFile(_SPOOL_MEMORY_BYTES) as spool:
            plan = identify(Plan(connection, folder, options, spool))
            return _FolderIngest(plan, registry, progress).run()


def identify(plan: Plan) -> Plan:
    """Has each importer identify its files. It writes nothing."""
    for importer in IMPORTERS:
        if files := [each for each in plan.folder.files if each.kind == importer.kind]:
            for item in importer.identify(files, plan):
                plan.found.append(replace(item, part=plan.folder.place(item.part, item.scanned)))
    return plan


class _FolderIngest:
    def __init__(self, plan: Plan, registry: Registry, progress: Progress) -> None:
        self._plan = plan
        self._registry = registry
        self._connection = plan.connection
        self._progress = progress
        self._report = plan.folder.unread_report()
        # Those whose rows have changed for another reason than that their files have.
        self._regrouped: set[int] = set()
        # Runs of one training that could not be merged, because some of them are pruned.
        self._left_apart: list[list[int]] = []

    def run(self) -> FolderReport:
        mended = {}
        if self._plan.folder.is_whole_run:
            self._plan.inputs = {item.part.run_id or DELETED: [item] for item in self._plan.found}
        else:
            self._split_runs()
            self._assign_runs()
            mended = {run: files for run in self._plan.inputs if (files := self._mended(run))}
            if mended:
                self._plan = _with_all_files_of(mended, self._plan)
                self._assign_runs()
            self._give_name()
        plan = self._plan
        for run_id, inputs in plan.inputs.items():
            with run_lock(self._connection, run_id):
                self._ingest_run(run_id, inputs, mended.get(run_id, []))
        with self._connection.transaction():
            self._report.problems += plan.failed.record(self._connection)
            self._mark_as_seen(plan.passed_over, None)
        for run_ids in self._left_apart if plan.options.restore else ():
            if kept := merge_runs(self._connection, run_ids):
                self._report = self._report.after_merging(dict.fromkeys(run_ids, kept))
                reanalyse_runs(self._connection)
        return replace(self._report, awaited=plan.awaited, renamed=plan.renamed)

    def _split_runs(self) -> None:
        """Takes each part out of a run that it has proved not to belong to."""
        # A file that was read as a log folder of its own has another split within this one.
        home, stored_at = storable(self._plan.folder.path), self._plan.stored_at
        parts = (part for each in self._plan.folder.files for part in stored_at(each))
        enclosed = {part.run_id for part in parts if len(part.log_folder) > len(home)}
        if not (run_ids := {*enclosed, *_strays(self._plan)}):
            return
        self._plan = plan = _with_all_files_of(run_ids, self._plan)
        for run_id, leaving in _strays(plan).items():
            writer = RunWriter(self._connection, run_id, plan.options, self._progress, plan.failed)
            if take_out(writer, plan.found, leaving):
                plan.options = writer.options
                self._regrouped.add(run_id)
                self._registry.origins |= dict.fromkeys(leaving, run_id)

    def _assign_runs(self) -> None:
        plan, registry = self._plan, self._registry
        self._left_apart = []
        for run_ids in registry.assign(plan):
            if kept := merge_runs(self._connection, run_ids):
                self._regrouped = self._regrouped - {*run_ids} | {kept}
                if registry.joined.intersection(run_ids):
                    registry.joined.add(kept)
            else:
                self._left_apart.append(run_ids)
        distribute_inputs(plan)
        for run_id in self._regrouped:
            plan.inputs.setdefault(run_id, [])

    def _give_name(self) -> None:
        """Gives the name that was asked for to the newest run, or to none if that is unfinished."""
        plan, name = self._plan, self._plan.folder.run_name
        if plan.options.name is None:
            return
        if plan.inputs:
            run_ids = {*plan.inputs, *plan.folder.archived_run_ids}
            renamed = give_to_newest(self._connection, name, run_ids, self._registry.joined)
            plan.renamed += (each for each in renamed if each.run_id not in self._registry.created)
        if plan.unfinished_starts and not plan.options.is_watch:
            plan.renamed += release_name(self._connection, name, max(plan.unfinished_starts))

    def _mended(self, run_id: int) -> list[ScannedFile]:
        """The run's files that now hold records where it has damage."""
        inputs = self._plan.inputs[run_id]
        mended = [item.scanned for item in inputs if item.replaces]
        if self._connection.execute("SELECT FROM problems WHERE run_id = %s", [run_id]).rowcount:
            changed = [item.scanned for item in inputs if item.scanned.has_changed]
            for old in archived_files(self._connection, run_id):
                for each in changed if old.gaps else ():
                    with suppress(OSError):  # Reading the file will report it.
                        if old.is_at(each.file) and old.is_mended_in(each.file):
                            mended.append(each)
        return mended

    def _ingest_run(self, run_id: int, inputs: Inputs, mended: list[ScannedFile]) -> None:
        plan = self._plan
        # Another ingest may have merged or split the run while this one waited for its lock.
        identities = {item.identity for item in inputs if not plan.folder.is_whole_run}
        now = look_up(self._connection, identities)
        if any(now.get(each) not in (run_id, DELETED) for each in identities):
            raise OvertakenError
        writer = RunWriter(self._connection, run_id, plan.options, self._progress, plan.failed)
        before = stored_runs(self._connection, [run_id]).get(run_id)
        if plan.folder.is_whole_run and run_id != DELETED:
            _load(inputs, writer)
            if plan.failed.problems:
                return
        elif before is not None:
            self._update(before, inputs, writer, mended)
        elif not plan.folder.is_whole_run:
            plan.passed_over += (item.scanned for item in inputs)
        if (after := stored_runs(self._connection, [run_id]).get(run_id)) is None:
            self._report.has_deleted_run = True
            return
        added = writer.added - writer.replaced_totals
        if before is not None and before.is_pruned:
            outcome, added = Outcome.PRUNED if after.is_pruned else Outcome.RESTORED, +writer.added
        elif before is None or run_id in self._registry.created:
            outcome = Outcome.NEW
        else:
            has_grown = writer.has_grown or run_id in self._regrouped
            outcome = Outcome.EXTENDED if has_grown else Outcome.UNCHANGED
        self._report.run_ids.add(run_id)
        self._report.runs.append(RunReport(run_id, after.name, outcome, added))
        self._report.problems += writer.new_problems

    def _update(
        self, run: StoredRun, inputs: Inputs, writer: RunWriter, mended: list[ScannedFile]
    ) -> None:
        """Adds the inputs to a run, or reads it again if it was pruned or its damage is mended."""
        is_pruned = run.is_pruned
        if not is_pruned or (writer.options.restore and inputs):
            self._progress.reading(run.name)
            ensure_partitions(self._connection, writer.run_id)
            if is_pruned:
                is_pruned = not _restore(inputs, writer)
            elif mended:
                _mend(inputs, writer, mended)
            else:
                _load_and_analyse(inputs, writer)
        if is_pruned:
            _add_to_pruned(inputs, writer)
            _note_growth(inputs, writer)
        sound = [item.scanned for item in inputs if item.path not in writer.failed]
        if not is_pruned:
            clear_moved_problems(self._connection, writer.run_id, {e.file.name for e in sound})
        self._mark_as_seen(sound, writer.run_id)

    def _mark_as_seen(self, files: list[ScannedFile], run_id: int | None) -> None:
        if files:
            paths = (each.file.path for each in files)
            clear_path_problems(self._connection, (p for p in paths if p not in self._plan.failed))
            remember(self._connection, files, run_id)


def _strays(plan: Plan) -> dict[int, set[bytes]]:
    """By run, the identities of its parts that belong to another."""
    strays = defaultdict(set)
    for group in regroup(plan):
        for part in group.strays:
            strays[part.run_id or DELETED].add(part.identity)
    return strays


def _with_all_files_of(run_ids: Container[int | None], plan: Plan) -> Plan:
    """A new plan, in which every file of these runs is read whether it has changed or not."""
    files = {f.file.path: f for f in plan.folder.archived_siblings if f.run_id in run_ids}
    files |= {f.file.path: f for f in plan.folder.files}
    wanted = (f.as_changed(f.kind) if f.run_id in run_ids else f for _, f in sorted(files.items()))
    folder = replace(plan.folder, files=tuple(wanted))
    return identify(Plan(plan.connection, folder, plan.options, plan.spool))


def _load(inputs: Inputs, writer: RunWriter) -> None:
    for (kind, _), group in groupby(inputs, lambda item: (item.scanned.kind, item.scanned.folder)):
        alike = list(group)
        # A failure that the importer did not put down to one file leaves them all unseen.
        with writer.trying(*(item.path for item in alike)):
            importer_of(kind).load(alike, writer)


def _load_and_analyse(inputs: Inputs, writer: RunWriter) -> None:
    _load(inputs, writer)
    if any(writer.added[name] >= count for name, count in _WORTH_STATISTICS.items()):
        refresh_statistics(writer.connection)
    analyse(writer.connection, writer.run_id)


def _restore(inputs: Inputs, writer: RunWriter) -> bool:
    """Reads a pruned run again, and returns whether that succeeded."""
    if reason := reread_run(writer, inputs, partial(_load_and_analyse, inputs, writer)):
        # It is reported but not stored, since nothing is wrong with the run.
        detail = f"The run stays pruned, because {reason}. Give all its files in one folder."
        writer.new_problems.append(Problem(inputs[0].scanned.folder, None, "not_restored", detail))
    return reason is None


def _mend(inputs: Inputs, writer: RunWriter, mended: list[ScannedFile]) -> None:
    """Reads the run again, since records that are slipped in would move the later ones."""
    if reason := reread_run(writer, inputs, partial(_load_and_analyse, inputs, writer)):
        _load_and_analyse([item for item in inputs if not item.replaces], writer)
        detail = (
            f"Damage in it was mended, but its run cannot be read again, because {reason}."
            " The archive keeps what it has. Give all the run's files in one folder."
        )
        # None of them counts as seen, so every scan tries again.
        for each in mended:
            problem = Problem(each.file.path, None, "not_reread", detail)
            writer.failed.add(each.file.path, writer.run_id, [problem] if each is mended[0] else [])


def _add_to_pruned(inputs: Inputs, writer: RunWriter) -> None:
    for importer in IMPORTERS:
        if alike := [item for item in inputs if item.scanned.kind == importer.kind]:
            importer.add_to_pruned(alike, writer)


def _note_growth(inputs: Inputs, writer: RunWriter) -> None:
    """Reports, as one problem, the files that have gained records since their run was pruned."""
    grown = []
    for item in inputs:
        with writer.trying(item.path):
            if importer_of(item.scanned.kind).has_more(item, writer):
                grown.append(item)
    for item in grown:
        loss = importer_of(item.scanned.kind).missed_by_pruning
        detail = f"Its run was pruned before {loss}. Ingest its folder with --restore."
        problem = Problem(item.path, None, "outgrown", detail)
        writer.failed.add(item.path, writer.run_id, [problem] if item is grown[-1] else [])
