"""One ingest, from the given paths to the report."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import chain

import psycopg

from archive.analysis.reanalysis import reanalyse_runs
from archive.db.database import Connection, Database
from archive.db.statistics import refresh_statistics
from archive.errors import ArchiveError, UsageError
from archive.files.listing import UnlistableError
from archive.ingest.cluster import Cluster
from archive.ingest.importers.parquet import ingest_export
from archive.ingest.log_entry import Ending, Journal
from archive.ingest.options import IngestOptions
from archive.ingest.processes import Processes
from archive.ingest.progress import Progress
from archive.ingest.renaming import Renamed, hand_over
from archive.ingest.report import IngestReport, Outcome, RunReport
from archive.ingest.reporting import audit, find_copies, read_totals, recount
from archive.ingest.scan import LogFolder, Scan, scan
from archive.ingest.session import Session
from archive.ingest.tagging import Labels, apply_labels, label_export, read_labels
from archive.ingest.workers import Job, Workers, spread


def ingest(
    database: Database,
    paths: Iterable[str | os.PathLike[str]],
    options: IngestOptions | None = None,
    progress: Progress | None = None,
    *,
    is_watch: bool = False,
) -> IngestReport:
    """Archives whatever is new under the paths. After any failure, it is safe to call again.

    A path that does not exist is one without input. If none exists, only a watcher goes on.
    """
    given = [os.fspath(path) for path in paths]
    return _Ingest(
        database, given, options or IngestOptions(), progress or Progress(), is_watch
    ).run()


class _Ingest:
    def __init__(
        self,
        database: Database,
        paths: list[str],
        options: IngestOptions,
        progress: Progress,
        is_watch: bool,
    ) -> None:
        self._database = database
        self._paths = paths
        self._options = options
        self._progress = progress
        self._is_watch = is_watch
        self._resources = ExitStack()
        self._journal = Journal(paths, is_watch)
        self._session = Session(database, options.retries, progress, self._journal.attach)

    def run(self) -> IngestReport:
        with self._session as session:
            try:
                with self._resources:
                    report = self._ingest()
            except (Exception, KeyboardInterrupt) as error:
                self._record_failure(error)
                raise
            session.attempt(partial(self._journal.finish, ending=self._journal.ending_of(report)))
        return report

    def _ingest(self) -> IngestReport:
        attempt, options = self._session.attempt, self._options
        attempt(reanalyse_runs)
        found = self._scan()
        labelled = [read_labels(folder, options) for folder in found.folders]
        changed = [labels for labels in labelled if labels.folder.has_changed]
        self._progress.scanned(sum(labels.folder.changed_bytes for labels in changed))
        before = attempt(read_totals) if changed or found.exports else None
        parts = []
        for path, part in chain(self._read(changed), self._restore(found)):
            parts.append((path, part))
            for run in part.runs:
                if run.has_changed:
                    self._progress.ingested(run)
        by_folder = attempt(partial(_report_unchanged, folders=found.folders))
        for path, part in parts:
            by_folder[path] = IngestReport.of_folders([part, by_folder.get(path, IngestReport())])
        _apply_renames(by_folder.values())
        report = IngestReport.of_folders(by_folder.values())
        if before is not None and self._session.has_retried:
            report.runs = list(recount(report.runs, before, attempt(read_totals)))
        if _has_no_heir(report, found):
            report.renamed += self._release_name()
            _apply_renames([report, *by_folder.values()])
        labelled += (label_export(e.path, options, len(found.exports) == 1) for e in found.exports)
        labels = attempt(lambda connection: apply_labels(connection, labelled, by_folder, options))
        report.problems = [*found.new_problems, *report.problems, *labels.problems]
        report.unapplied, report.unmatched = labels.unapplied, labels.unmatched
        read = {each.folder.path: by_folder[each.folder.path] for each in changed}
        report.copies = attempt(partial(find_copies, by_folder=read))
        report.packed = found.packed_dumps
        if any(run.has_changed for run in report.runs):
            attempt(refresh_statistics)
        since = attempt(self._unreported_since)
        return attempt(lambda connection: audit(connection, report, found.roots, since))

    def _scan(self) -> Scan:
        step = partial(
            scan, paths=self._paths, options=self._options, may_be_missing=self._is_watch
        )
        try:
            return self._session.attempt(step)
        except UnlistableError as error:
            if renamed := self._release_name():
                raise UsageError(f"{error} {renamed[0]}") from None
            raise

    def _release_name(self) -> list[Renamed]:
        """Takes the name from an earlier run, which must not pass for the one that was meant."""
        if self._options.name is None or self._is_watch:
            return []
        return self._session.attempt(partial(hand_over, name=self._options.name, successor_id=None))

    def _unreported_since(self, connection: Connection) -> datetime | None:
        """From when on a stored problem may have been lost with the attempt that met it."""
        ticket = self._journal.ticket
        own_start = ticket.started_at if ticket and self._session.has_retried else None
        return self._journal.unreported_since(connection) or own_start

    def _read(self, changed: Sequence[Labels]) -> Iterator[tuple[str, IngestReport]]:
        jobs = [Job(each.folder, replace(self._options, tags=each.tags)) for each in changed]
        if workers := self._start_workers(len(jobs)):
            yield from ((job.folder.path, report) for job, report in spread(workers, jobs))
            self._session.has_retried |= workers.has_retried
            return
        for job in jobs:
            step = partial(job.perform, progress=self._progress)
            yield job.folder.path, self._session.attempt(step)

    def _start_workers(self, job_count: int) -> Workers | None:
        database, options, progress = self._database, self._options, self._progress
        if options.scheduler is not None and job_count:
            assert self._journal.ticket is not None
            cluster = Cluster(database, options.scheduler, self._journal.ticket, progress)
            return self._resources.enter_context(cluster)
        if options.jobs > 1 and job_count > 1:
            processes = Processes(database, options.jobs, job_count, options.retries, progress)
            return self._resources.enter_context(processes)
        return None

    def _restore(self, found: Scan) -> Iterator[tuple[str, IngestReport]]:
        for folder in found.exports:
            step = partial(
                ingest_export,
                folder=folder,
                options=self._options,
                progress=self._progress,
                is_alone=len(found.exports) == 1,
                # To name nothing but exports, once, is itself the request to restore them.
                wakes_pruned=not found.folders and not self._is_watch,
            )
            yield folder.path, self._session.attempt(step)

    def _record_failure(self, error: BaseException) -> None:
        """If even this fails, the row stays open, which reads as interrupted."""
        if isinstance(error, KeyboardInterrupt):
            ending = Ending("stopped" if self._is_watch else "interrupted")
        elif isinstance(error, ArchiveError):
            ending = Ending("failed", str(error))
        else:
            ending = Ending("failed", f"{type(error).__name__}: {error}".partition("\n")[0])
        self._session.close_unless_idle()
        if self._journal.ticket is not None:
            with suppress(ArchiveError, psycopg.Error):
                self._session.attempt_once(partial(self._journal.finish, ending=ending))


def _has_no_heir(report: IngestReport, found: Scan) -> bool:
    """Whether the input held no run, or new runs to whose names the given one is only a prefix."""
    if not report.runs:
        return not report.deleted
    is_prefix = 1 not in (len(found.folders), len(found.exports))
    return is_prefix and Outcome.NEW in report.outcomes


def _apply_renames(reports: Collection[IngestReport]) -> None:
    names = {each.run_id: each.name for report in reports for each in report.renamed}
    for report in reports:
        report.runs = [replace(run, run=names.get(run.run_id, run.run)) for run in report.runs]


def _report_unchanged(connection: Connection, folders: list[LogFolder]) -> dict[str, IngestReport]:
    """By log folder, the runs of its files that did not need reading."""
    run_ids = {found.run_id for folder in folders for found in folder.inputs if found.run_id}
    rows = connection.execute(
        "SELECT run_id, name, pruned_at FROM runs WHERE run_id = ANY(%b::int[])", [list(run_ids)]
    )
    runs = {
        run_id: RunReport(run_id, name, Outcome.PRUNED if pruned_at else Outcome.UNCHANGED)
        for run_id, name, pruned_at in rows
    }
    reports = {}
    for folder in folders:
        unchanged = [found for found in folder.inputs if found.is_unchanged]
        own = sorted(runs.keys() & {found.run_id for found in unchanged if found.run_id})
        has_deleted = any(each.run_id is each.searched_bytes is None for each in unchanged)
        reports[folder.path] = IngestReport(
            [runs[run_id] for run_id in own], deleted=[folder.path] if has_deleted else []
        )
    return reports
