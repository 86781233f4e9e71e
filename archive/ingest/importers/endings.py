"""Imports the file in which `record` notes how a program ended."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from archive.db.copy import copy_rows
from archive.db.ids import content_digest, content_id
from archive.db.tables.runs import endings
from archive.formats.detection import FileFormat
from archive.formats.endings import MAX_ENDING_BYTES, EndingFile, ProgramOutcome
from archive.formats.text import storable
from archive.ingest.grouping import may_follow
from archive.ingest.importer import Candidate, Importer
from archive.ingest.parts import Part, Role
from archive.ingest.plan import Input, Plan
from archive.ingest.registry import add_missing_tags, as_moment
from archive.ingest.seen_files import FileState, Hints, ScannedFile
from archive.ingest.writer import FileKey, RunWriter


class EndingImporter(Importer[EndingFile]):
    kind = FileFormat.ENDING.value

    def recognise(self, candidate: Candidate) -> bool:
        return candidate.format is FileFormat.ENDING

    def identify(self, files: Sequence[ScannedFile], plan: Plan) -> Iterator[Input[EndingFile]]:
        for scanned in files:
            if scanned.state is FileState.ARCHIVED:
                continue
            plan.unidentified[scanned.file.path] = Part(b"", Role.ENDING)
            with plan.failed.trying(scanned.file.path):
                ending = EndingFile.decode(scanned.file.head(MAX_ENDING_BYTES))
                identity = content_digest(self.kind, storable(ending.recording_id))
                role = Role.ENDING if ending.has_data else Role.LONE_ENDING
                link = ending.process and storable(ending.process)
                part = Part(identity, role, ending.started_at, ending.ended_at, link=link)
                if ending.has_data and not plan.look_up([identity]) and not _has_data(part, plan):
                    _wait_for_data(scanned, ending, plan)
                else:
                    yield Input(replace(scanned, hints=Hints()), part, ending)

    def load(self, inputs: Sequence[Input[EndingFile]], writer: RunWriter) -> None:
        for item in inputs:
            ending, file = item.content, item.scanned.file
            writer.progress.advanced(file.size)
            if self.has_more(item, writer):
                key = FileKey(content_id(self.kind, storable(ending.recording_id)), self.kind)
                files = {} if ending.outcome is ProgramOutcome.UNFINISHED else {key: file}
                writer.add_whole_files(files, partial(_store, ending, writer))

    def has_more(self, item: Input[EndingFile], writer: RunWriter) -> bool:
        query = "SELECT outcome FROM endings WHERE run_id = %s"
        stored = writer.connection.execute(query, [writer.run_id]).fetchone()
        # An early copy of the file does not undo the last one.
        return stored is None or stored[0] == ProgramOutcome.UNFINISHED != item.content.outcome


def _wait_for_data(scanned: ScannedFile, ending: EndingFile, plan: Plan) -> None:
    if ending.outcome is ProgramOutcome.UNFINISHED:
        plan.passed_over.append(replace(scanned, hints=Hints(searched_bytes=scanned.file.size)))
    else:
        plan.awaited[scanned.folder] = "a program's ending needs its dump or capture"


def _has_data(ending: Part, plan: Plan) -> bool:
    parts = (*plan.stored, *(item.part for item in plan.found))
    return any(may_follow(ending, each) for each in parts)


def _store(ending: EndingFile, writer: RunWriter) -> Mapping[str, int]:
    connection, run_id = writer.connection, writer.run_id
    values = {**vars(ending), "run_id": run_id, "ended_at": as_moment(ending.ended_at)}
    row = [values[column.name] for column in endings.columns]
    tags = {
        "exit_code": None if ending.exit_code is None else str(ending.exit_code),
        "signal": ending.signal and storable(ending.signal),
        "stopped": "fault" if ending.outcome is ProgramOutcome.STOPPED else None,
    }
    connection.execute("DELETE FROM endings WHERE run_id = %s", [run_id])
    copy_rows(connection, endings, [[storable(v) if isinstance(v, str) else v for v in row]])
    add_missing_tags(connection, {run_id: {key: value for key, value in tags.items() if value}})
    return {}
