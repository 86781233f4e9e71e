"""One ingest, from the given paths to the report."""

import os
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import psycopg

from archive.analysis.history.series import follow_moves
from archive.db.client import Client
from archive.db.statistics import refresh_statistics
from archive.errors import ArchiveError, UsageError
from archive.formats.text import storable
from archive.ingest.cluster import Cluster
from archive.ingest.log_entry import LogEntry
from archive.ingest.naming import Renamed, release_name, take_from_earlier
from archive.ingest.options import IngestOptions
from archive.ingest.processes import Processes
from archive.ingest.progress import Progress
from archive.ingest.recordings import join_recordings
from archive.ingest.report import FolderReport, IngestReport, Outcome
from archive.ingest.reporting import Work, build_report
from archive.ingest.scan import Scan, scan
from archive.ingest.session import Session
from archive.ingest.tag_sources import PathPattern
from archive.ingest.tagging import apply_tags, read_tags
from archive.ingest.tree_names import name_after_tree
from archive.ingest.upgrading import merge_legacy_twins, upgrade_runs
from archive.ingest.workers import Job, Workers, spread
from archive.ingest.writer import read_totals


class Ingest:
    """Archives whatever is new under the paths. After any failure, it is safe to run again."""

    def __init__(
        self,
        db: Client,
        paths: Sequence[str | os.PathLike[str]],
        progress: Progress | None,
        choices: Mapping[str, Any],
    ) -> None:
        self._paths = [os.fspath(path) for path in paths]
        if db.is_read_only:
            raise UsageError("This archive was opened read-only.")
        if not all(self._paths):
            raise UsageError("A path is empty; write . for the current folder.")
        given = {key: value for key, value in choices.items() if value is not None}
        given["tags"] = {key: str(value) for key, value in given.get("tags", {}).items()}
        if "path_tags" in given:
            given["path_tags"] = PathPattern.parse(given["path_tags"])
        self._options = IngestOptions(**given)
        self._database = db.database
        self._progress = progress or Progress()

    def run(self) -> IngestReport:
        self._log = LogEntry(self._paths, self._options.is_watch)
        session = Session(self._database, self._options.retries, self._progress, self._log.attach)
        with closing(session) as self._session:
            try:
                report = self._ingest()
            except (Exception, KeyboardInterrupt) as error:
                # If even this fails, the row stays open, which reads as interrupted.
                session.close_unless_idle()
                if self._log.key is not None:
                    with suppress(ArchiveError, psycopg.Error):
                        session.attempt_once(partial(self._log.fail, error=error))
                raise
            session.attempt(partial(self._log.finish, report=report))
        return report

    def _ingest(self) -> IngestReport:
        attempt, options = self._session.attempt, self._options
        attempt(upgrade_runs)
        scanned = attempt(partial(scan, paths=self._paths, options=options))
        tags = [read_tags(folder, options) for folder in scanned.folders]
        changed = [each for each in tags if each.folder.has_changed]
        self._progress.scanned(sum(each.folder.changed_bytes for each in changed))
        totals_before = attempt(read_totals) if changed else None
        read = {folder.path: folder.unread_report() for folder in scanned.folders}
        # To give nothing but whole runs, once, is itself the request to restore the pruned ones.
        is_request = all(each.is_whole_run for each in scanned.folders) and not options.is_watch
        shared = replace(options, restore_pruned=is_request or options.restore)
        jobs = [Job(each.folder, replace(shared, tags=each.tags)) for each in changed]
        with closing(self._perform(jobs)) as results:
            for job, result in results:
                read[job.folder.path] = result
                for run in result.runs:
                    if run.has_changed:
                        self._progress.ingested(run)
        if any(each.is_whole_run for each in scanned.folders):
            merged = attempt(merge_legacy_twins)
            read = {path: each.after_merging(merged) for path, each in read.items()}
        joined, released = attempt(join_recordings)
        read = {path: each.after_merging(joined) for path, each in read.items()}
        paths = [each.folder.path for each in changed if not each.folder.is_whole_run]
        if met := [(run_id, storable(path)) for path in paths for run_id in read[path].run_ids]:
            attempt(partial(follow_moves, met=met))
        new = {r.run_id for each in read.values() for r in each.runs if r.outcome is Outcome.NEW}
        released += self._take_name(scanned, read)
        released += attempt(partial(name_after_tree, new_run_ids=new))
        tag_problems = attempt(partial(apply_tags, wanted=tags, read=read))
        has_retried = self._session.has_retried
        work = Work(
            options,
            scanned,
            read,
            tags,
            tag_problems,
            released,
            totals_before=totals_before if has_retried else None,
            unreported_since=attempt(partial(self._log.unreported_since, has_retried=has_retried)),
        )
        report = attempt(partial(build_report, work=work))
        if any(run.has_changed for run in report.runs):
            attempt(refresh_statistics)
        return report

    def _perform(self, jobs: Sequence[Job]) -> Generator[tuple[Job, FolderReport], None, None]:
        """Does the log folders, on workers if there are any, and then the whole runs."""
        shared = [job for job in jobs if not job.folder.is_whole_run]
        if workers := self._start_workers(len(shared)):
            with closing(workers):
                yield from spread(workers, shared)
            self._session.has_retried |= workers.has_retried
            jobs = [job for job in jobs if job.folder.is_whole_run]
        for job in jobs:
            yield job, self._session.attempt(partial(job.perform, progress=self._progress))

    def _start_workers(self, job_count: int) -> Workers | None:
        database, options, progress = self._database, self._options, self._progress
        if options.scheduler is not None and job_count:
            assert self._log.key is not None
            return Cluster(database, options.scheduler, self._log.key, progress)
        if options.jobs > 1 and job_count > 1:
            return Processes(database, options.jobs, job_count, options.retries, progress)
        return None

    def _take_name(self, scanned: Scan, read: Mapping[str, FolderReport]) -> list[Renamed]:
        """Takes the name from an earlier run, which must not pass for the one that was meant."""
        attempt, name, folders = self._session.attempt, self._options.name, scanned.folders
        if name is None:
            return []
        renamed = []
        for folder in folders:
            run_ids = read[folder.path].run_ids
            renamed += attempt(partial(take_from_earlier, name=folder.run_name, run_ids=run_ids))
        # A path that is missing or cannot be listed says nothing of the earlier run.
        if self._options.is_watch or not all(each.is_listed for each in scanned.given):
            return renamed
        if not (all_runs := {run_id for each in read.values() for run_id in each.run_ids}):
            met_deleted = any(each.has_deleted_run for each in read.values())
            return [] if met_deleted else attempt(partial(release_name, name=name))
        if any(folder.run_name == name for folder in folders):
            return renamed
        if any(run.outcome is Outcome.NEW for each in read.values() for run in each.runs):
            return renamed + attempt(partial(release_name, name=name))
        take = partial(take_from_earlier, name=name, run_ids=all_runs, is_prefix=True)
        return renamed + attempt(take)
