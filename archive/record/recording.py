"""Running a program, and archiving what TensorFlow does in it."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from archive.analysis.runs.names import check_name, check_tag
from archive.analysis.runs.references import Run
from archive.db.client import Client
from archive.errors import UsageError
from archive.formats.endings import EndingFile

if TYPE_CHECKING:
    from archive.record.folder import DumpFolder
    from archive.record.live_ingest import Follower
    from archive.record.settings import Settings
    from archive.record.supervisor import Supervisor


@dataclass(frozen=True)
class Recorded:
    """How a recording ended."""

    settings: "Settings"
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
    recording_failure: str | None = None


def record_program(
    db: Client,
    command: Sequence[str | os.PathLike[str]],
    *,
    name: str | None = None,
    tags: Mapping[str, str] | None = None,
    mode: str = "FULL_HEALTH",
    keep: str | os.PathLike[str] | None = None,
    stop_on_fault: bool = False,
    op_regex: str | None = None,
    dtypes: Iterable[str] = (),
    profile_calls: int = 500,
    profile_seconds: float = 20,
    notify: Callable[[str], None] = lambda message: None,
) -> Recorded:
    """Runs a Python command, such as ["python", "train.py"], and archives it as it goes.

    Whatever is raised is raised before the program starts. The program shares this process's
    streams and, if this is the main thread, is given its signals. `notify` hears of events as
    they happen, on any thread.
    """
    # Readers should not pay for importing these.
    from archive.analysis.catching_up import catch_up
    from archive.record.command import PythonCommand
    from archive.record.folder import DumpFolder
    from archive.record.live_ingest import Follower
    from archive.record.provenance import git_tags
    from archive.record.settings import Settings
    from archive.record.signals import SignalRelay
    from archive.record.supervisor import Supervisor

    if db.is_read_only:
        raise UsageError("This archive was opened read-only.")
    settings = Settings(
        mode.upper().replace("-", "_"),
        op_regex,
        (dtypes,) if isinstance(dtypes, str) else tuple(dtypes),
        stop_on_fault,
        profile_calls,
        profile_seconds,
    )
    program = PythonCommand.parse(command)
    is_name_given = name is not None
    name = program.run_name if name is None else name
    tags = {**git_tags(program.script), **settings.filter_tags, **(tags or {})}
    check_name(name)
    for key, value in tags.items():
        check_tag(key, value)

    with DumpFolder(None if keep is None else Path(keep)) as folder:
        folder.begin()
        supervisor = Supervisor(program, settings, folder.path, notify)
        own_db = Client(db.database, on_connect=catch_up)
        follower = Follower(own_db, folder, supervisor, settings, name, is_name_given, tags, notify)
        follower.connect()
        with SignalRelay() as relay:
            follower.start()
            try:
                returncode = supervisor.run(relay)
                ending = _conclude(folder, supervisor, returncode)
                failure = ending.recording_failure
                try:
                    folder.end(ending)
                except OSError as error:
                    failure = f"how the program ended could not be noted: {error.strerror}"
            finally:
                follower.finish()
            while follower.is_alive() and not relay.is_told_to_end:
                follower.join(0.05)

        warnings = list(filter(None, [supervisor.events.xla_reminder()]))
        sources, arguments = folder.sources(), None
        if not ending.has_data:
            reason = supervisor.events.why_nothing_was_recorded()
            warnings.append(f"Nothing was recorded: {reason}")
        elif failure:
            warnings.append(f"Only part of the program was recorded: {failure}.")
        if sources and not follower.is_complete:
            warnings.append(str(follower.failure or "Archiving was interrupted."))
            labels = (f"--tag={key}={value}" for key, value in follower.tags.items())
            arguments = [*map(str, sources), f"--name={name}", *labels]
        elif sources and (loss := _what_is_missing(follower)):
            warnings.append(loss)
        elif keep is None:
            folder.remove()
    kept = folder.path if sources and folder.path.exists() else None
    return Recorded(
        settings,
        returncode,
        follower.archived,
        supervisor.was_stopped,
        kept,
        arguments,
        warnings,
        failure,
    )


def _conclude(folder: "DumpFolder", supervisor: "Supervisor", returncode: int) -> EndingFile:
    from archive.record.endings import conclude

    events = supervisor.events
    # A capture that was cut short cannot be read at all.
    has_capture = "captured" in events and not events.failure and folder.has_capture()
    ending = conclude(folder.begun, returncode, supervisor.raised, supervisor.was_stopped)
    has_data = folder.has_dump() or has_capture
    return replace(ending, has_data=has_data, recording_failure=events.failure)


def _what_is_missing(follower: "Follower") -> str | None:
    run, report = follower.archived, follower.report
    if report.deleted or (run and run.pruned_at):
        return "The run was deleted or pruned while it was being recorded."
    if report.problems or report.known_problems:
        return "Some of the files are damaged: see the view ingest_problems."
    if run is None or report.waiting:
        return "The dump has no whole metadata record, and cannot be archived without one."
    if "values_left_out" in follower.caveat_kinds:
        return "Some values were too large for the archive."
    return None
