"""The file that says how a recorded program ended."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from archive.db.copy import copy_rows
from archive.db.database import Connection
from archive.db.ids import content_digest, content_id
from archive.db.tables.runs import endings
from archive.formats.detection import FileFormat
from archive.formats.endings import MAX_ENDING_BYTES, EndingFile, ProgramOutcome
from archive.formats.text import storable
from archive.ingest.importer import Plan, Task
from archive.ingest.registry import DELETED, Claim, Registry, add_missing_tags, as_moment
from archive.ingest.scan import Found, LogFolder
from archive.ingest.writer import FileKey, RunWriter


def plan_endings(connection: Connection, registry: Registry, folder: LogFolder, plan: Plan) -> None:
    """Call it once the folder's other inputs have found their runs."""
    for found in folder.inputs:
        if found.kind != FileFormat.ENDING or (found.is_unchanged and found.run_id):
            continue
        archived = [*folder.inputs, *folder.bystanders]
        beside = [*plan.tasks, *(f.run_id for f in archived if f.is_unchanged and f.run_id)]
        with plan.trying(found, max(beside, default=None) or None):
            ending = EndingFile.decode(found.file.head(MAX_ENDING_BYTES))
            run_id = _claim(connection, registry, found, ending, beside)
            if run_id is not None:
                task = Task((found,), partial(_store, found, ending), partial(_is_news, ending))
                plan.tasks[run_id].append(task)
            elif ending.outcome is ProgramOutcome.UNFINISHED:
                plan.idle.append(found)
            else:
                plan.waiting.append(found.folder)


def _claim(
    connection: Connection, registry: Registry, found: Found, ending: EndingFile, beside: list[int]
) -> int | None:
    """The ending's run, or None while the data that it belongs with is not there."""
    identity = content_digest("ending", storable(ending.recording_id))
    claim = Claim([identity], found.folder, ending.started_at)
    if ending.has_data and not registry.look_up([identity]):
        if not beside:
            return None
        claim = replace(claim, started_at=None, host_run=_nearest(connection, beside, ending))
    return registry.claim(claim)[0]


def _nearest(connection: Connection, run_ids: Sequence[int], ending: EndingFile) -> int:
    row = connection.execute(
        "SELECT run_id FROM runs WHERE run_id = ANY(%s)"
        " ORDER BY abs(extract(epoch FROM started_at)::float8 - %s), run_id",
        [run_ids, ending.started_at],
    ).fetchone()
    return int(row[0]) if row else DELETED


def _is_news(ending: EndingFile, writer: RunWriter, _: Found) -> bool:
    """An early copy of the file does not undo the last one."""
    query = "SELECT outcome FROM endings WHERE run_id = %s"
    stored = writer.connection.execute(query, [writer.run_id]).fetchone()
    return stored is None or stored[0] == ProgramOutcome.UNFINISHED != ending.outcome


def _store(found: Found, ending: EndingFile, writer: RunWriter) -> None:
    connection, run_id = writer.connection, writer.run_id
    writer.progress.advanced(found.file.size)
    if not _is_news(ending, writer, found):
        return
    values = {**vars(ending), "run_id": run_id, "ended_at": as_moment(ending.ended_at)}
    row = [values[column.name] for column in endings.columns]
    tags = {
        "exit_code": None if ending.exit_code is None else str(ending.exit_code),
        "signal": ending.signal and storable(ending.signal),
        "stopped": "fault" if ending.outcome is ProgramOutcome.STOPPED else None,
    }
    with connection.transaction():
        connection.execute("DELETE FROM endings WHERE run_id = %s", [run_id])
        copy_rows(connection, endings, [[storable(v) if isinstance(v, str) else v for v in row]])
        add_missing_tags(connection, [run_id], {key: value for key, value in tags.items() if value})
        if ending.outcome is not ProgramOutcome.UNFINISHED:
            file_id = content_id("ending", storable(ending.recording_id))
            writer.add_whole_file(FileKey(file_id, FileFormat.ENDING.value), found.file)
        writer.add_to_totals({})
    writer.note_committed({}, [], has_grown=True)
