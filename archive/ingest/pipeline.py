"""One ingest, from the given paths to the report."""

import os
from collections.abc import Iterable

from archive.ingest.folder import ingest_folder
from archive.ingest.options import IngestOptions
from archive.ingest.problems import clear_path_problems, path_source, record_problems
from archive.ingest.progress import Progress
from archive.ingest.registry import add_missing_tags
from archive.ingest.report import IngestReport, Outcome, RunReport
from archive.ingest.scan import LogFolder, Scan, scan
from archive.store.database import Connection, Database, translated_errors
from archive.store.statistics import refresh_statistics


def ingest(
    database: Database,
    paths: Iterable[str | os.PathLike[str]],
    options: IngestOptions | None = None,
    progress: Progress | None = None,
) -> IngestReport:
    """Archives whatever is new under the paths. After any failure, it is safe to call again."""
    options, progress = options or IngestOptions(), progress or Progress()
    with translated_errors(), database.connect() as connection:
        found = scan(connection, list(map(os.fspath, paths)), options)
        report = _report_scan(connection, found)
        changed = [each for each in found.folders if not all(f.is_unchanged for f in each.inputs)]
        progress.scanned(sum(folder.changed_bytes for folder in changed))
        for folder in changed:
            report.include(ingest_folder(connection, folder, options, progress))
        report.include(_report_unchanged(connection, found.folders))
        report.deleted = sorted(set(report.deleted))
        add_missing_tags(connection, [run.run_id for run in report.runs], options.tags)
        if changed:
            refresh_statistics(connection)
    return report


def _report_scan(connection: Connection, found: Scan) -> IngestReport:
    report = IngestReport(barren_paths=found.barren_paths)
    clear_path_problems(connection, found.cleared_paths)
    for problem in found.problems:
        report.problems += record_problems(connection, None, path_source(problem.file), [problem])
    return report


def _report_unchanged(connection: Connection, folders: list[LogFolder]) -> IngestReport:
    report = IngestReport()
    run_ids = set()
    for folder in folders:
        for found in folder.inputs:
            if found.is_unchanged and found.run_id is not None:
                run_ids.add(found.run_id)
            elif found.is_unchanged and found.searched_bytes is None:
                report.deleted.append(folder.path)
    runs = connection.execute(
        "SELECT run_id, name, pruned_at FROM runs WHERE run_id = ANY(%s) ORDER BY run_id",
        [list(run_ids)],
    )
    for run_id, name, pruned_at in runs:
        report.runs.append(
            RunReport(run_id, name, Outcome.PRUNED if pruned_at else Outcome.UNCHANGED)
        )
    return report
