"""Files that hold one whole message: bare RunMetadata, and profiler captures."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from io import BytesIO
from typing import IO, Any

from archive.db.ids import content_digest, content_id
from archive.formats.captures.xspace import read_xspace
from archive.formats.detection import FileFormat
from archive.formats.errors import FormatError
from archive.formats.limits import MAX_UNFRAMED_BYTES, check_size
from archive.formats.run_metadata.bare import message_digest, read_run_metadata
from archive.formats.text import storable
from archive.formats.zeros import with_zeros, zero_ranges
from archive.ingest.importer import Plan, Superseded, Task
from archive.ingest.importers.profiles import (
    ProfileSource,
    ProfileWriter,
    capture_start,
    run_metadata_start,
)
from archive.ingest.problems import from_failure
from archive.ingest.registry import DELETED, Claim, Registry
from archive.ingest.scan import Found
from archive.ingest.writer import MAX_PENDING_ROWS, FileKey, RunWriter


@dataclass(frozen=True, slots=True)
class _Format:
    read: Callable[[IO[bytes], int], Any]
    start: Callable[[Any], float | None]
    add: Callable[[ProfileWriter, bytes, ProfileSource], None]


_FORMATS: dict[str | None, _Format] = {
    FileFormat.RUN_METADATA: _Format(
        read_run_metadata, run_metadata_start, ProfileWriter.add_run_metadata
    ),
    FileFormat.XSPACE: _Format(read_xspace, capture_start, ProfileWriter.add_capture),
}


@dataclass(frozen=True, slots=True)
class _Message:
    found: Found
    identity: bytes
    started_at: float | None
    spooled_at: int
    length: int
    # The run and identity that it got while it had zeros in place of some of its bytes.
    provisional: tuple[int, Superseded] | None

    @property
    def file_id(self) -> int:
        return content_id("file", self.identity)


class MessagePlanner:
    """All of a folder's messages must be hashed before any is stored, since one that is known
    decides the run of the rest. They wait in `spool`, so that slow text is parsed only once."""

    def __init__(self, registry: Registry, plan: Plan, spool: IO[bytes]) -> None:
        self._registry = registry
        self._plan = plan
        self._spool = spool

    def add(self, inputs: Iterable[Found], bystanders: Sequence[Found]) -> None:
        groups: dict[tuple[str, str | None], list[Found]] = defaultdict(list)
        for found in inputs:
            if found.kind in _FORMATS:
                groups[found.folder, found.kind].append(found)
        for (folder, kind), files in groups.items():
            beside = [each for each in bystanders if (each.folder, each.kind) == (folder, kind)]
            self._add_neighbours(folder, files, beside)

    def _add_neighbours(self, folder: str, files: list[Found], beside: list[Found]) -> None:
        plan = self._plan
        messages = []
        for found in files:
            if not found.is_unchanged:
                with plan.trying(found):
                    messages += self._read(found)
        neighbours = [each.run_id or DELETED for each in [*files, *beside] if each.is_unchanged]
        by_host: dict[int | None, list[_Message]] = defaultdict(list)
        for message in messages:
            earlier_run = message.provisional and message.provisional[0]
            by_host[earlier_run or plan.dump_before(message.started_at)].append(message)
        neighbours += (each.provisional[0] for each in messages if each.provisional)
        by_run: dict[int, list[_Message]] = defaultdict(list)
        for dump_run, joining in by_host.items():
            times = filter(None, (each.started_at for each in joining))
            host_run = max(neighbours, default=None) if dump_run is None else dump_run
            identities = [each.identity for each in joining]
            claim = Claim(identities, folder, min(times, default=None), host_run=host_run)
            for message, run_id in zip(joining, self._registry.claim(claim), strict=True):
                by_run[run_id].append(message)
        for run_id, own in by_run.items():
            by_superseded: dict[Superseded | None, list[_Message]] = defaultdict(list)
            for message in own:
                earlier_run, superseded = message.provisional or (None, None)
                by_superseded[superseded if earlier_run == run_id else None].append(message)
            plan.tasks[run_id] += (self._task(alike, key) for key, alike in by_superseded.items())
        likeliest_run = max([*neighbours, *by_run], default=None) or None
        for path in plan.problems.keys() & {each.file.path for each in files}:
            plan.problems[path] = (likeliest_run, plan.problems[path][1])

    def _task(self, messages: list[_Message], supersedes: Superseded | None) -> Task:
        file_ids = {each.found.file.path: each.file_id for each in messages}
        files = tuple(each.found for each in messages)
        return Task(files, partial(self._store, messages), partial(_is_new, file_ids), supersedes)

    def _read(self, found: Found) -> list[_Message]:
        form = _FORMATS[found.kind]
        with found.file.open() as stream:
            check_size("the file's size", found.file.size, MAX_UNFRAMED_BYTES)
            content = stream.read(found.file.size)
        message = form.read(BytesIO(content), found.file.size)
        if message is None:
            self._plan.idle.append(replace(found, kind=None))
            return []
        identity = _identity(found, message)
        provisional = self._provisional(found, content, identity)
        found = replace(found, zero_ranges=zero_ranges(content) or None)
        offset = self._spool.tell()
        length = self._spool.write(message.SerializeToString())
        return [_Message(found, identity, form.start(message), offset, length, provisional)]

    def _provisional(
        self, found: Found, content: bytes, identity: bytes
    ) -> tuple[int, Superseded] | None:
        """Zeros inside a string or a tensor go unnoticed, until they are filled in."""
        if not found.zero_ranges or (earlier := with_zeros(content, found.zero_ranges)) == content:
            return None
        try:
            message = _FORMATS[found.kind].read(BytesIO(earlier), len(earlier))
        except FormatError:
            return None
        if message is None or (former := _identity(found, message)) == identity:
            return None
        run_id = self._registry.look_up([former]).get(former)
        return (run_id, Superseded(former, content_id("file", former))) if run_id else None

    def _store(self, messages: list[_Message], writer: RunWriter) -> None:
        stored = writer.connection.execute(
            "SELECT file_id FROM files WHERE run_id = %s AND byte_offset > 0", [writer.run_id]
        )
        archived = {file_id for (file_id,) in stored}
        profiles = ProfileWriter(writer.connection, writer.run_id)
        pending: list[tuple[FileKey, Found]] = []
        for message in messages:
            found = message.found
            key = FileKey(message.file_id, str(found.kind))
            writer.progress.advanced(found.file.size)
            if key.file_id in archived:
                writer.adopt_final_name(key, found.file)
                continue
            archived.add(key.file_id)
            try:
                self._add(profiles, message, key)
            except FormatError as error:
                failure = from_failure(found.file.path, error)
                self._plan.problems[found.file.path] = (writer.run_id, [failure])
                continue
            pending.append((key, found))
            if (
                profiles.pending_rows > MAX_PENDING_ROWS
                or len(pending) >= writer.options.batch_size
            ):
                _commit(writer, profiles, pending)
        if pending:
            _commit(writer, profiles, pending)

    def _add(self, profiles: ProfileWriter, message: _Message, key: FileKey) -> None:
        form = _FORMATS[message.found.kind]
        self._spool.seek(message.spooled_at)
        name = storable(message.found.file.name)
        profile_id = content_id("profile", key.file_id)
        source = ProfileSource(profile_id, key.file_id, name, 0, key.kind, None, None, None)
        form.add(profiles, self._spool.read(message.length), source)


def _identity(found: Found, message: Any) -> bytes:
    return content_digest(str(found.kind), message_digest(message))


def _is_new(file_ids: Mapping[str, int], writer: RunWriter, found: Found) -> bool:
    return not writer.connection.execute(
        "SELECT FROM files WHERE run_id = %s AND file_id = %s AND byte_offset > 0",
        [writer.run_id, file_ids[found.file.path]],
    ).rowcount


def _commit(
    writer: RunWriter, profiles: ProfileWriter, pending: list[tuple[FileKey, Found]]
) -> None:
    with writer.connection.transaction():
        for key, found in pending:
            writer.add_whole_file(key, found.file)
        counts: Counter[str] = profiles.flush()
        writer.add_to_totals(counts)
    writer.note_committed(counts, [], has_grown=True)
    pending.clear()
