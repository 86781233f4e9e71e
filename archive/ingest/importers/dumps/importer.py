"""Imports debugger dumps: groups their files into sets, and the sets into runs."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import Any

from google.protobuf.message import DecodeError

from archive.analysis.marks import Marks
from archive.analysis.tensors.steps import assign_steps
from archive.db.database import Connection
from archive.db.ids import content_digest, content_id
from archive.formats.dumps.journal import JOURNAL_SUFFIX
from archive.formats.event_files.events import looks_like_debug_metadata
from archive.formats.limits import HEAD_BYTES
from archive.formats.protobuf.messages import DebugEvent
from archive.formats.text import storable
from archive.formats.tfrecord.framing import Damage, Records, first_record, read_records
from archive.formats.tfrecord.tail import last_records
from archive.ingest.importer import Candidate, Importer
from archive.ingest.importers.dumps.executions import ExecutionLoader
from archive.ingest.importers.dumps.journal import JournalLoader
from archive.ingest.importers.dumps.program import ProgramRows
from archive.ingest.importers.dumps.traces import TraceLoader
from archive.ingest.parts import Part, Role
from archive.ingest.plan import EarlierSelf, Input, Plan
from archive.ingest.problems import Problem
from archive.ingest.registry import as_moment
from archive.ingest.seen_files import ScannedFile
from archive.ingest.writer import FileKey, Loader, RunWriter, fingerprint

_TRACES = "graph_execution_traces"
# In the order of loading: each file's records refer to those of the files before it.
_SUFFIXES = (
    "metadata",
    "source_files",
    "stack_frames",
    "graphs",
    "execution",
    _TRACES,
    JOURNAL_SUFFIX,
)
_LOADERS: dict[str, Callable[..., Loader]] = {
    "execution": ExecutionLoader,
    _TRACES: TraceLoader,
    JOURNAL_SUFFIX: JournalLoader,
}

# TensorFlow writes the metadata record first, so only a copy that is under way can lack it.
PATIENCE_SECONDS = 3600

_NO_METADATA = (
    "Its dump has no whole metadata record, and cannot be archived without one."
    " Put the .metadata file beside it."
)


@dataclass(frozen=True, slots=True)
class _FileSet:
    """The files that one process wrote, by suffix."""

    prefix: str
    files: dict[str, ScannedFile]
    metadata_digest: bytes
    # Empty if the metadata record is damaged.
    event: Any
    replaces: EarlierSelf | None = None

    @property
    def run_id(self) -> bytes:
        return bytes(self.event.debug_metadata.tfdbg_run_id)

    @property
    def identity(self) -> bytes:
        return dump_identity(self.metadata_digest, self.run_id, self.prefix)

    @property
    def started_at(self) -> float | None:
        return self.event.wall_time or _time_in(self.prefix)


def dump_identity(metadata_digest: bytes, run_id: bytes, prefix: str) -> bytes:
    # The record's time is in whole seconds, so without the random run id it needs the host.
    return content_digest("dump", metadata_digest, "" if run_id else prefix)


def _time_in(name: str) -> float | None:
    return next((float(part) for part in name.split(".") if part.isdecimal()), None)


def _suffix(scanned: ScannedFile) -> str:
    return scanned.file.name.rpartition(".")[2]


class DumpImporter(Importer[_FileSet]):
    kind = "dump"
    description = "debugger dump"
    name_prefix = "tfdbg_events"
    missed_by_pruning = "the dump was complete, and lacks the later records"
    goes_by_names = True

    def recognise(self, candidate: Candidate) -> bool:
        prefix, _, suffix = candidate.scanned.file.name.rpartition(".")
        if suffix not in _SUFFIXES:
            return False
        if prefix.startswith(self.name_prefix):
            return True
        # A set that somebody renamed is known by its metadata record.
        if (metadata := candidate.siblings.get(f"{prefix}.metadata")) is None:
            return False
        return _is_metadata(metadata) if metadata.has_changed else metadata.kind == self.kind

    def set_of(self, file_name: str) -> str:
        return file_name.rpartition(".")[0]

    def identify(self, files: Sequence[ScannedFile], plan: Plan) -> Iterator[Input[_FileSet]]:
        by_prefix: dict[tuple[str, str], dict[str, ScannedFile]] = defaultdict(dict)
        for each in files:
            by_prefix[each.folder, storable(self.set_of(each.file.name))][_suffix(each)] = each
        for (_, prefix), members in sorted(by_prefix.items()):
            lead = _lead_of(members)
            if any(each.file.size for each in members.values()):
                guess = Part(b"", Role.DUMP, _time_in(prefix))
                plan.unidentified[lead.file.path] = plan.folder.place(guess, lead)
            with plan.failed.trying(lead.file.path):
                if file_set := _read_set(plan.connection, prefix, members):
                    part = _part_of(file_set)
                    for each in (members[suffix] for suffix in _SUFFIXES if suffix in members):
                        yield Input(each, part, file_set, file_set.replaces)
                # If none has changed, it was archived before its metadata was removed.
                elif any(each.has_changed for each in members.values()):
                    _note_unfinished(prefix, members, plan)

    def load(self, inputs: Sequence[Input[_FileSet]], writer: RunWriter) -> None:
        """Loads all the sets' graphs before any traces, since a worker's refer to the chief's."""
        set_ids: dict[str, int] = {}
        is_stale = "SELECT FROM runs WHERE run_id = %s AND NOT is_settled"
        for suffix in _SUFFIXES:
            if suffix == _TRACES and writer.connection.execute(is_stale, [writer.run_id]).rowcount:
                # Traces take their steps from the calls.
                assign_steps(Marks(writer.connection, writer.run_id))
            for item in inputs:
                scanned, file_set = item.scanned, item.content
                if _suffix(scanned) != suffix or scanned.run_id == writer.run_id:
                    continue
                with writer.trying(item.path):
                    if file_set.prefix not in set_ids:
                        stored = _stored_set(writer, file_set)
                        set_ids[file_set.prefix] = stored or _store_set(writer, file_set)
                    set_id = set_ids[file_set.prefix]
                    key = FileKey(content_id("dump file", set_id, suffix), suffix, set_id)
                    loader = _LOADERS.get(suffix, ProgramRows)
                    writer.add_records(key, scanned.file, partial(loader, writer, key))

    def has_more(self, item: Input[_FileSet], writer: RunWriter) -> bool:
        file = item.scanned.file
        # A renamed file is measured against the longest of its kind.
        [(archived,)] = writer.connection.execute(
            "SELECT coalesce(max(byte_offset) FILTER (WHERE name = %s), max(byte_offset), 0)"
            " FROM files WHERE run_id = %s AND kind = %s",
            [storable(file.name), writer.run_id, _suffix(item.scanned)],
        )
        if file.size <= archived:
            return False
        with file.open() as stream:
            return any(isinstance(e, Records) for e in read_records(stream, archived, file.size))


def _is_metadata(scanned: ScannedFile) -> bool:
    try:
        payload = first_record(scanned.file.head(HEAD_BYTES))
    except OSError:
        return False
    return payload is not None and looks_like_debug_metadata(payload)


def _part_of(file_set: _FileSet) -> Part:
    """Dates the set by the files that have changed. The archive knows when the others ended."""
    times = [file_set.started_at]
    for each in file_set.files.values():
        # Loading reports what is wrong with a file.
        with suppress(OSError, DecodeError):
            if each.has_changed:
                with each.file.open() as stream:
                    last = last_records(stream, each.file.size, 1)
                times += (DebugEvent.FromString(payload).wall_time for payload in last)
    start = file_set.started_at if as_moment(file_set.started_at) else None
    end = max((at for at in times if at and as_moment(at)), default=None)
    return Part(file_set.identity, Role.DUMP, start, end, link=storable(file_set.run_id) or None)


def _note_unfinished(prefix: str, files: dict[str, ScannedFile], plan: Plan) -> None:
    """Notes a set without a whole metadata record: it is awaited, and later a problem."""
    lead = _lead_of(files)
    plan.unfinished_starts.append(_time_in(prefix) or lead.file.changed_at() or math.inf)
    if _is_abandoned(prefix, files):
        path = lead.file.path
        plan.failed.add(path, None, [Problem(path, None, "no_metadata", _NO_METADATA)])
    else:
        plan.awaited[f"{lead.folder}/{prefix}.metadata"] = "a dump needs its metadata record"


def _lead_of(files: dict[str, ScannedFile]) -> ScannedFile:
    """The file that stands for its set in a problem."""
    return files.get("metadata") or files[min(files)]


def _is_abandoned(prefix: str, files: dict[str, ScannedFile]) -> bool:
    """Whether the set has lain untouched for long. In an object store, it goes by its start."""
    times = [scanned.file.changed_at() or _time_in(prefix) for scanned in files.values()]
    return all(at is not None and time.time() - at > PATIENCE_SECONDS for at in times)


def _read_set(
    connection: Connection, prefix: str, files: dict[str, ScannedFile]
) -> _FileSet | None:
    """Reads the metadata record, which identifies the set. None while it is not whole."""
    if "metadata" not in files:
        return None
    file = files["metadata"].file
    head = file.head(HEAD_BYTES)
    if (payload := first_record(head)) is not None:
        try:
            event, digest = DebugEvent.FromString(payload), content_digest(payload)
        except DecodeError:
            pass
        else:
            return _FileSet(prefix, files, digest, event, _earlier_self(connection, prefix, files))
    elif not isinstance(next(read_records(BytesIO(head), 0, len(head)), None), Damage):
        return None
    # The other files are worth having. If the record was archived before it was hit, it still
    # says which run they belong to.
    event = DebugEvent()
    archived = connection.execute(
        "SELECT metadata_digest, tfdbg_run_id FROM file_sets JOIN files USING (run_id, set_id)"
        " WHERE prefix = %s AND path = %s ORDER BY run_id DESC",
        [prefix, storable(file.path)],
    ).fetchone()
    if not archived and _has_zeros(head) and not _is_abandoned(prefix, files):
        return None
    digest, run_id = archived or (content_digest(head), None)
    event.debug_metadata.tfdbg_run_id = (run_id or "").encode()
    return _FileSet(prefix, files, digest, event)


def _has_zeros(metadata: bytes) -> bool:
    """Whether a damaged metadata file looks as if parts of it were still to be written."""
    return metadata.startswith(b"\0") or metadata.endswith(b"\0") or bytes(8) in metadata


def _earlier_self(
    connection: Connection, prefix: str, files: dict[str, ScannedFile]
) -> EarlierSelf | None:
    if not files["metadata"].has_changed:
        return None
    row = connection.execute(
        "SELECT metadata_digest FROM file_sets JOIN files USING (run_id, set_id)"
        " WHERE prefix = %s AND wall_time IS NULL AND file_version IS NULL"
        " AND kind = 'metadata' AND byte_offset = 0 AND (path = %s OR %s) ORDER BY run_id DESC",
        # A prefix that has a time in it tells the set even in a folder that was moved.
        [prefix, storable(files["metadata"].file.path), _time_in(prefix) is not None],
    ).fetchone()
    return EarlierSelf(dump_identity(row[0], b"", prefix)) if row else None


def _stored_set(writer: RunWriter, file_set: _FileSet) -> int | None:
    """Finds the set's id, if it is stored.

    Workers that start in one second have equal metadata, so the prefix must match too, unless
    the content shows that this is a stored set under another name.
    """
    stored = writer.connection.execute(
        "SELECT prefix, set_id FROM file_sets WHERE run_id = %s AND metadata_digest = %s",
        [writer.run_id, file_set.metadata_digest],
    )
    set_ids: dict[str, int] = dict(stored.fetchall())
    if file_set.prefix in set_ids:
        return set_ids[file_set.prefix]
    return next((each for each in set_ids.values() if _continues(writer, each, file_set)), None)


def _continues(writer: RunWriter, set_id: int, file_set: _FileSet) -> bool:
    archived = writer.connection.execute(
        "SELECT kind, byte_offset, fingerprint FROM files"
        " WHERE run_id = %s AND set_id = %s AND kind <> 'metadata' AND byte_offset > 0",
        [writer.run_id, set_id],
    )
    for suffix, length, expected in archived.fetchall():
        if scanned := file_set.files.get(suffix):
            with scanned.file.open() as stream:
                if fingerprint(stream, length) == expected:
                    return True
    return False


def _store_set(writer: RunWriter, file_set: _FileSet) -> int:
    set_id = content_id("file set", file_set.metadata_digest, file_set.prefix)
    event, metadata = file_set.event, file_set.event.debug_metadata
    texts = (metadata.tensorflow_version, metadata.file_version, metadata.tfdbg_run_id)
    with writer.connection.transaction():
        writer.connection.execute(
            "INSERT INTO file_sets (run_id, set_id, prefix, metadata_digest, wall_time, event_step,"
            " tensorflow_version, file_version, tfdbg_run_id)"
            " VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s)",
            [
                *(writer.run_id, set_id, file_set.prefix, file_set.metadata_digest),
                *(event.wall_time or None, event.step or None),
                *(storable(text) or None for text in texts),
            ],
        )
        writer.connection.execute(
            "UPDATE runs SET tensorflow_version = %s"
            " WHERE run_id = %s AND tensorflow_version IS NULL",
            [storable(metadata.tensorflow_version) or None, writer.run_id],
        )
    return set_id
