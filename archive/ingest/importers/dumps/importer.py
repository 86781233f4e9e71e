"""Groups dump files into sets and sets into runs, and plans the reading of each file."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import Any

from google.protobuf.message import DecodeError

from archive.analysis.tensors.steps import assign_steps
from archive.db.database import Connection
from archive.db.ids import content_digest, content_id
from archive.formats.detection import HEAD_BYTES
from archive.formats.protobuf.messages import DebugEvent
from archive.formats.text import storable
from archive.formats.tfrecord.framing import Damage, first_record, read_records
from archive.ingest.importer import Plan, Superseded, Task
from archive.ingest.importers.dumps.executions import ExecutionLoader
from archive.ingest.importers.dumps.program import ProgramRows
from archive.ingest.importers.dumps.traces import TraceLoader
from archive.ingest.problems import Problem
from archive.ingest.registry import DELETED, Claim, Registry
from archive.ingest.restoring import has_outgrown
from archive.ingest.scan import DUMP_SUFFIXES, Found
from archive.ingest.writer import FileKey, Loader, RunWriter, fingerprint

# TensorFlow writes the metadata record first, so only a copy that is under way can lack it.
PATIENCE_SECONDS = 3600

_NO_METADATA = (
    "Its dump has no whole metadata record, and cannot be archived without one."
    " Put the .metadata file beside it."
)


@dataclass(frozen=True, slots=True)
class _FileSet:
    prefix: str
    files: dict[str, Found]
    metadata_digest: bytes
    # Empty if the metadata record is damaged.
    event: Any
    # The run and identity that it got while its metadata record, now whole, was damaged.
    provisional: tuple[int, Superseded] | None = None

    @property
    def run_id(self) -> bytes:
        run_id: bytes = self.event.debug_metadata.tfdbg_run_id
        return run_id

    @property
    def identity(self) -> bytes:
        return _identity(self.metadata_digest, self.run_id, self.prefix)

    @property
    def started_at(self) -> float | None:
        return self.event.wall_time or _time_in(self.prefix)


def _identity(metadata_digest: bytes, run_id: bytes, prefix: str) -> bytes:
    # The record's time is in whole seconds, so without the random run id it needs the host.
    return content_digest("dump", metadata_digest, "" if run_id else prefix)


def _time_in(name: str) -> float | None:
    return next((float(part) for part in name.split(".") if part.isdecimal()), None)


def plan_dumps(
    connection: Connection, registry: Registry, inputs: Iterable[Found], plan: Plan
) -> None:
    by_prefix: dict[tuple[str, str], dict[str, Found]] = defaultdict(dict)
    for found in inputs:
        prefix, _, suffix = found.file.name.rpartition(".")
        by_prefix[found.folder, storable(prefix)][suffix] = found
    by_run: dict[tuple[str, bytes | str], list[_FileSet]] = defaultdict(list)
    for (folder, prefix), files in sorted(by_prefix.items()):
        with plan.trying(lead := _lead_of(files)):
            if file_set := _read_set(connection, prefix, files):
                by_run[folder, file_set.run_id or prefix].append(file_set)
            elif all(found.is_unchanged for found in files.values()):
                continue  # It was archived before its metadata was removed.
            elif _is_abandoned(prefix, files):
                path = lead.file.path
                plan.problems[path] = (None, [Problem(path, None, "no_metadata", _NO_METADATA)])
            else:
                plan.waiting.append(f"{folder}/{prefix}.metadata")
                plan.awaits_dump |= "metadata" in files and _has_zeros(lead.file.head(HEAD_BYTES))
    for (folder, _), file_sets in by_run.items():
        started_at = min(filter(None, (each.started_at for each in file_sets)), default=None)
        version = storable(file_sets[0].event.debug_metadata.tensorflow_version) or None
        host_run = min(
            (each.provisional[0] for each in file_sets if each.provisional), default=None
        )
        claim = Claim([each.identity for each in file_sets], folder, started_at, version, host_run)
        run_ids = registry.claim(claim)
        plan.dump_starts.append((started_at or 0, run_ids[0]))
        for run_id in dict.fromkeys(run_ids):
            own = [each for each, its in zip(file_sets, run_ids, strict=True) if its == run_id]
            plan.tasks[run_id] += _RunOfSets(own).tasks(run_id)
            plan.provisional_runs[run_id] |= {e.provisional[0] for e in own if e.provisional}
    for (_, prefix), files in by_prefix.items():
        has_content = any(found.file.size for found in files.values())
        if has_content and (path := _lead_of(files).file.path) in plan.problems:
            plan.problems[path] = (_nearest_run(plan, _time_in(prefix)), plan.problems[path][1])


def _lead_of(files: dict[str, Found]) -> Found:
    """The file that stands for its set in a problem."""
    return files.get("metadata") or files[min(files)]


def _is_abandoned(prefix: str, files: dict[str, Found]) -> bool:
    """In an object store, whose files have no times here, it goes by the start of the dump."""
    times = [found.file.changed_at() or _time_in(prefix) for found in files.values()]
    return all(at is not None and time.time() - at > PATIENCE_SECONDS for at in times)


def _nearest_run(plan: Plan, started_at: float | None) -> int | None:
    """An unreadable set may be one worker of a run, which must then not pass for whole."""
    starts = sorted((abs(at - (started_at or at)), run_id) for at, run_id in plan.dump_starts)
    return next((run_id for _, run_id in starts if run_id != DELETED), None)


def _read_set(connection: Connection, prefix: str, files: dict[str, Found]) -> _FileSet | None:
    """None while the metadata record, which identifies the set, is missing or unfinished."""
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
            return _FileSet(prefix, files, digest, event, _provisional(connection, prefix, files))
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


def _provisional(
    connection: Connection, prefix: str, files: dict[str, Found]
) -> tuple[int, Superseded] | None:
    if files["metadata"].is_unchanged:
        return None
    row = connection.execute(
        "SELECT run_id, metadata_digest FROM file_sets JOIN files USING (run_id, set_id)"
        " WHERE prefix = %s AND wall_time IS NULL AND file_version IS NULL"
        " AND kind = 'metadata' AND byte_offset = 0 AND (path = %s OR %s) ORDER BY run_id DESC",
        # A prefix that has a time in it tells the set even in a folder that was moved.
        [prefix, storable(files["metadata"].file.path), _time_in(prefix) is not None],
    ).fetchone()
    return row and (row[0], Superseded(_identity(row[1], b"", prefix)))


class _RunOfSets:
    def __init__(self, file_sets: list[_FileSet]) -> None:
        self._file_sets = file_sets
        self._set_ids: dict[str, int] = {}

    def tasks(self, run_id: int) -> list[Task]:
        """All the sets' graphs come before any traces, since a worker's refer to the chief's."""
        tasks = []
        for suffix in DUMP_SUFFIXES:
            if suffix == "graph_execution_traces":
                tasks.append(Task((), _restep))
            for file_set in self._file_sets:
                if found := file_set.files.get(suffix):
                    read = partial(self._read_file, file_set, suffix)
                    earlier_run, superseded = file_set.provisional or (None, None)
                    supersedes = superseded if earlier_run == run_id else None
                    tasks.append(Task((found,), read, has_outgrown, supersedes))
        return tasks

    def _read_file(self, file_set: _FileSet, suffix: str, writer: RunWriter) -> None:
        found = file_set.files[suffix]
        if found.is_unchanged and found.run_id == writer.run_id:
            return
        if file_set.prefix not in self._set_ids:
            self._set_ids[file_set.prefix] = self._stored_set(writer, file_set) or _store_set(
                writer, file_set
            )
        set_id = self._set_ids[file_set.prefix]
        key = FileKey(content_id("dump file", set_id, suffix), suffix, set_id)
        loaders: dict[str, Callable[[], Loader]] = {
            "execution": lambda: ExecutionLoader(writer, key),
            "graph_execution_traces": lambda: TraceLoader(writer, key),
        }
        program = partial(ProgramRows, writer.connection, writer.run_id, key)
        writer.add_records(key, found.file, loaders.get(suffix, program))

    def _stored_set(self, writer: RunWriter, file_set: _FileSet) -> int | None:
        """Workers that start in one second have equal metadata, so the prefix must match too,
        unless the content shows that this is a stored set under another name."""
        stored = writer.connection.execute(
            "SELECT prefix, set_id FROM file_sets WHERE run_id = %s AND metadata_digest = %s",
            [writer.run_id, file_set.metadata_digest],
        )
        set_ids: dict[str, int] = dict(stored.fetchall())
        if file_set.prefix in set_ids:
            return set_ids[file_set.prefix]
        renamed = (each for each in set_ids.values() if _continues(writer, each, file_set))
        return next(renamed, None)


def _continues(writer: RunWriter, set_id: int, file_set: _FileSet) -> bool:
    archived = writer.connection.execute(
        "SELECT kind, byte_offset, fingerprint FROM files"
        " WHERE run_id = %s AND set_id = %s AND kind <> 'metadata' AND byte_offset > 0",
        [writer.run_id, set_id],
    )
    for suffix, length, expected in archived.fetchall():
        if found := file_set.files.get(suffix):
            with found.file.open() as stream:
                if fingerprint(stream, length) == expected:
                    return True
    return False


def _store_set(writer: RunWriter, file_set: _FileSet) -> int:
    set_id = content_id("file set", file_set.metadata_digest, file_set.prefix)
    event, metadata = file_set.event, file_set.event.debug_metadata
    texts = (metadata.tensorflow_version, metadata.file_version, metadata.tfdbg_run_id)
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
    return set_id


def _restep(writer: RunWriter) -> None:
    """Traces take their steps from the calls, so those are put right first."""
    unanalysed = "SELECT FROM runs WHERE run_id = %s AND NOT is_settled"
    if writer.connection.execute(unanalysed, [writer.run_id]).rowcount:
        assign_steps(writer.connection, writer.run_id)
