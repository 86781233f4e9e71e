"""Runs a program, and archives what TensorFlow does in it."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from archive.analysis.runs.names import check_name, check_tag
from archive.db.client import Client
from archive.errors import UsageError
from archive.ingest.entry_points import IngestChoices
from archive.record.command import PythonCommand, git_tags
from archive.record.folder import DumpFolder
from archive.record.live_ingest import LiveIngest
from archive.record.report import Recorded
from archive.record.settings import Settings
from archive.record.signals import SignalRelay
from archive.record.supervisor import Supervisor


def record_program(
    db: Client,
    command: Sequence[str | os.PathLike[str]],
    settings: Settings,
    name: str | None,
    tags: Mapping[str, str],
    keep: str | os.PathLike[str] | None,
    notify: Callable[[str], None],
) -> Recorded:
    """Runs a Python command under the launcher, and archives its files as they grow."""
    if db.is_read_only:
        raise UsageError("This archive was opened read-only.")
    program = PythonCommand.parse(command)
    naming: IngestChoices = {"default_name": program.run_name} if name is None else {"name": name}
    name = program.run_name if name is None else name
    tags = {**git_tags(program.script), **settings.filter_tags, **tags}
    check_name(name)
    for key, value in tags.items():
        check_tag(key, value)

    with DumpFolder(None if keep is None else Path(keep)) as folder:
        folder.begin()
        supervisor = Supervisor(program, settings, folder, notify)
        ingest = LiveIngest(db.database, supervisor, naming | {"tags": tags}, notify)
        ingest.connect()
        with SignalRelay() as relay:
            ingest.start()
            try:
                returncode = supervisor.run(relay)
                failure = supervisor.ending.recording_failure
                try:
                    folder.end(supervisor.ending)
                except OSError as error:
                    failure = f"how the program ended could not be noted: {error.strerror}"
            finally:
                ingest.finish()
            while ingest.is_alive() and not relay.is_told_to_end:
                ingest.join(0.05)

        warnings = []
        if not supervisor.ending.has_data:
            warnings.append(f"Nothing was recorded: {supervisor.events.why_nothing_was_recorded()}")
        elif failure:
            warnings.append(f"Only part of the program was recorded: {failure}.")
        sources, arguments = folder.sources(), None
        if sources and not ingest.is_complete:
            warnings.append(str(ingest.failure or "Archiving was interrupted."))
            tag_options = (f"--tag={key}={value}" for key, value in tags.items())
            arguments = [*map(str, sources), f"--name={name}", *tag_options]
        elif sources and (missing := ingest.what_is_missing()):
            warnings.append(missing)
        elif keep is None:
            folder.remove()
    return Recorded(
        settings=settings,
        returncode=returncode,
        run=ingest.archived,
        was_stopped=supervisor.was_stopped,
        folder=folder.path if sources and folder.path.exists() else None,
        ingest_arguments=arguments,
        warnings=warnings,
        recording_failure=failure,
    )
