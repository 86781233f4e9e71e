"""What `record` says. All of it goes to stderr, since stdout is the program's."""

import shlex
import sys
from contextlib import redirect_stdout, suppress

from archive import Archive, ArchiveError, Run
from archive.analysis.faults.report import describe
from archive.cli.output import notice, print_report
from archive.db.database import Database
from archive.record.recording import Recorded
from archive.record.settings import PROFILE


def tell(message: str) -> None:
    with suppress(OSError):  # A closed terminal is no reason to end the program.
        notice(f"tfarchive: {message}")


def print_ending(archive: Archive, recorded: Recorded) -> bool:
    """Returns whether the run has a fault. No failure here may replace the program's exit code."""
    has_fault = False
    if recorded.was_stopped:
        tell("Stopped the program at a fault.")
    if recorded.run and not recorded.ingest_arguments:
        try:
            has_fault = _print_run(archive, recorded.run, recorded)
        except ArchiveError as error:
            tell(str(error))
    for warning in recorded.warnings:
        tell(warning)
    if recorded.ingest_arguments:
        words = ["tfarchive", "ingest", *recorded.ingest_arguments, *_db_option(archive.database)]
        tell(f"The files are kept in {recorded.folder}. To archive them:\n  {shlex.join(words)}")
    elif recorded.folder:
        tell(f"The files are kept in {recorded.folder}.")
    return has_fault


def _print_run(archive: Archive, run: Run, recorded: Recorded) -> bool:
    settings = recorded.settings
    tell(f"Archived {run.name} in {archive.database.display}.")
    diagnosis = archive.why(run)
    if settings.mode == PROFILE and not diagnosis.crash and not recorded.recording_failure:
        tell(f"For its timings: {shlex.join(['tfarchive', 'profile', run.name])}")
        return False
    with redirect_stdout(sys.stderr), suppress(OSError):
        print_report(describe(diagnosis))
    if settings.filter_tags:
        tell("Only the ops and dtypes that pass the filters were recorded.")
    return diagnosis.verdict == "fault"


def _db_option(database: Database) -> list[str]:
    with suppress(ArchiveError):
        if database == Database.resolve():
            return []
    return [] if database.is_private else [f"--db={database.display}"]
