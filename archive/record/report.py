"""How a recording ended, and what `record` says about it."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from archive.analysis.faults.diagnosis import Diagnosis
from archive.analysis.runs.references import Run
from archive.db.database import Database
from archive.errors import ArchiveError
from archive.record.settings import Mode, Settings


@dataclass(frozen=True)
class Recorded:
    """How a recording ended."""

    settings: Settings
    # The program's exit code, or minus the signal that killed it.
    returncode: int
    # None if nothing reached the archive.
    run: Run | None
    was_stopped: bool
    # Where the files are; None if they were removed.
    folder: Path | None
    # What `tfarchive ingest` must be given, if the archive is still behind the files.
    ingest_arguments: list[str] | None
    # What went wrong, as sentences.
    warnings: list[str]
    # Why part of the program went unrecorded, such as a full disk.
    recording_failure: str | None


def describe_recording(
    recorded: Recorded, database: Database, diagnose: Callable[[Run], Diagnosis]
) -> Iterator[str | Diagnosis]:
    """Gives the closing messages in order, with the run's diagnosis where it is worth showing."""
    if recorded.was_stopped:
        yield "Stopped the program at a fault."
    if recorded.run and not recorded.ingest_arguments:
        yield f"Archived {recorded.run.name} in {database.display}."
        try:
            yield from _describe_run(recorded, diagnose(recorded.run))
        except ArchiveError as error:  # No failure of ours may replace the program's exit code.
            yield str(error)
    yield from recorded.warnings
    if recorded.ingest_arguments:
        words = ["tfarchive", "ingest", *recorded.ingest_arguments, *_db_option(database)]
        yield f"The files are kept in {recorded.folder}. To archive them:\n  {shlex.join(words)}"
    elif recorded.folder:
        yield f"The files are kept in {recorded.folder}."


def _describe_run(recorded: Recorded, diagnosis: Diagnosis) -> Iterator[str | Diagnosis]:
    is_sound = not diagnosis.crash and not recorded.recording_failure
    if recorded.settings.mode is Mode.PROFILE and is_sound:
        yield f"For its timings: {shlex.join(['tfarchive', 'profile', diagnosis.run.name])}"
        return
    yield diagnosis
    if recorded.settings.filter_tags:
        yield "Only the ops and dtypes that pass the filters were recorded."


def _db_option(database: Database) -> list[str]:
    """Names the database, unless `ingest` would choose the same one by itself."""
    with suppress(ArchiveError):
        if database == Database.resolve():
            return []
    return [] if database.is_private else [f"--db={database.display}"]
