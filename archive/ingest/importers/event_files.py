"""Event files: a run if they hold RunMetadata, and a neighbour if they do not."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Self

from google.protobuf.message import DecodeError

from archive.db.database import Connection
from archive.db.ids import content_digest, content_id
from archive.formats.errors import FormatError
from archive.formats.event_files.events import EventDecoder
from archive.formats.protobuf.messages import Event
from archive.formats.text import storable
from archive.formats.tfrecord.framing import Damage, Records, read_records
from archive.ingest.archived_files import archived_files
from archive.ingest.importer import Plan, Superseded, Task
from archive.ingest.importers.profiles import Profile, ProfileSource, ProfileWriter
from archive.ingest.problems import Problem, from_damage
from archive.ingest.registry import Claim, Registry, as_moment
from archive.ingest.scan import Found
from archive.ingest.writer import MAX_PENDING_ROWS, Batch, FileKey, RunWriter, fingerprint


def plan_event_files(
    connection: Connection, registry: Registry, inputs: Iterable[Found], plan: Plan
) -> None:
    for found in inputs:
        if not found.is_unchanged:
            with plan.trying(found), found.file.open() as stream:
                _plan_file(connection, registry, found, stream, plan)


def _plan_file(
    connection: Connection, registry: Registry, found: Found, stream: IO[bytes], plan: Plan
) -> None:
    searched = found.searched_bytes or 0
    if searched > found.file.size or fingerprint(stream, searched) != found.fingerprint:
        searched = 0
    problems: list[Problem] = []
    decoder = EventDecoder()
    for piece in read_records(stream, searched, found.file.size):
        if isinstance(piece, Damage):
            problems.append(from_damage(found.file.path, piece))
            continue
        for payload in piece.payloads:
            with suppress(FormatError):
                if carried := decoder.decode(payload):
                    start = _Start.of(found, stream, payload, carried[0].wall_time, bool(problems))
                    _claim(connection, registry, found, start, plan)
                    return
        if not problems:
            searched = piece.end
    # What the damage destroyed may have been RunMetadata.
    plan.problems[found.file.path] = (None, problems)
    both_ends = fingerprint(stream, searched)
    plan.idle.append(replace(found, searched_bytes=searched, fingerprint=both_ends))


@dataclass(frozen=True, slots=True)
class _Start:
    """What an event file's first record and first RunMetadata say of it."""

    identity: bytes
    started_at: float | None
    recorded_at: float | None
    # If so, others may come first once it is mended.
    follows_damage: bool

    @classmethod
    def of(
        cls, found: Found, stream: IO[bytes], profile: bytes, time: float, follows_damage: bool
    ) -> Self:
        pieces = read_records(stream, 0, found.file.size)
        first = next(piece for piece in pieces if isinstance(piece, Records)).payloads[0]
        recorded_at = time if as_moment(time) else None
        # The first record holds little but a time in whole seconds, which a sweep's jobs share.
        identity = content_digest("events", first, profile)
        return cls(identity, _time_of(first) or recorded_at, recorded_at, follows_damage)


def _claim(
    connection: Connection, registry: Registry, found: Found, start: _Start, plan: Plan
) -> None:
    identity, supersedes = start.identity, None
    host_run = plan.dump_before(start.recorded_at)
    started_at = start.started_at if host_run is None else None
    earlier_run = None
    if earlier := _archived_under_other_identity(connection, found, identity):
        earlier_run, earlier_identity, is_mended = earlier
        if is_mended:
            host_run, supersedes = earlier_run, Superseded(earlier_identity)
        elif start.follows_damage and not registry.look_up([identity]):
            identity = earlier_identity  # It has become worse, and is no new run for that.
    [run_id] = registry.claim(Claim([identity], found.folder, started_at, host_run=host_run))
    key = FileKey(content_id("file", identity), "events")
    found = replace(found, searched_bytes=None, fingerprint=None)
    read, has_outgrown = partial(_read_file, key, found), partial(_has_new_profiles, key)
    task = Task((found,), read, has_outgrown, supersedes if run_id == earlier_run else None)
    plan.tasks[run_id].append(task)


def _archived_under_other_identity(
    connection: Connection, found: Found, identity: bytes
) -> tuple[int, bytes, bool] | None:
    """The run and identity last read at this path, and whether this is that file, mended."""
    row = connection.execute(
        "SELECT run_id, file_id FROM files WHERE kind = 'events' AND path = %s"
        " AND byte_offset <= %s ORDER BY run_id DESC",
        [storable(found.file.path), found.file.size],
    ).fetchone()
    if row is None or row[1] == content_id("file", identity):
        return None
    run_id, file_id = row
    known = connection.execute("SELECT identity FROM run_identities WHERE run_id = %s", [run_id])
    for (earlier,) in known.fetchall():
        if content_id("file", earlier) == file_id:
            own = (each for each in archived_files(connection, run_id) if each.file_id == file_id)
            return run_id, earlier, any(each.is_mended_in(found.file) for each in own)
    return None


def _time_of(payload: bytes) -> float | None:
    try:
        return float(Event.FromString(payload).wall_time)
    except DecodeError:
        return None


def _read_file(key: FileKey, found: Found, writer: RunWriter) -> None:
    writer.adopt_final_name(key, found.file)
    writer.add_records(key, found.file, partial(_EventLoader, writer, key, found.file.name))


def _has_new_profiles(key: FileKey, writer: RunWriter, found: Found) -> bool:
    [(archived,)] = writer.connection.execute(
        "SELECT coalesce(max(byte_offset), 0) FROM files WHERE run_id = %s AND file_id = %s",
        [writer.run_id, key.file_id],
    )
    decoder = _resumed_decoder(writer, key)
    with found.file.open() as stream:
        for piece in read_records(stream, archived, found.file.size):
            for payload in piece.payloads if isinstance(piece, Records) else ():
                with suppress(FormatError):
                    if decoder.decode(payload):
                        return True
    return False


def _resumed_decoder(writer: RunWriter, key: FileKey) -> EventDecoder:
    earlier = writer.connection.execute(
        "SELECT DISTINCT tag, carrier FROM profiles WHERE run_id = %s AND file_id = %s",
        [writer.run_id, key.file_id],
    )
    return EventDecoder(dict(earlier.fetchall()))


class _EventLoader:
    def __init__(self, writer: RunWriter, key: FileKey, file_name: str) -> None:
        self._file_id = key.file_id
        self._file_name = storable(file_name)
        self._profiles = ProfileWriter(writer.connection, writer.run_id)
        self._decoder = _resumed_decoder(writer, key)

    def load(self, batch: Batch) -> Mapping[str, int]:
        return self._profiles.stream(self._profiles_in(batch), MAX_PENDING_ROWS)

    def _profiles_in(self, batch: Batch) -> Iterator[Profile]:
        for chunk in batch:
            for index, payload in enumerate(chunk.payloads):
                try:
                    yield from self._carried_by(chunk.first_seq + index, payload)
                except FormatError as error:
                    batch.reject(chunk, index, str(error))

    def _carried_by(self, seq: int, payload: bytes) -> Iterator[Profile]:
        for position, carried in enumerate(self._decoder.decode(payload)):
            source = ProfileSource(
                profile_id=content_id("profile", self._file_id, seq, position),
                file_id=self._file_id,
                file_name=self._file_name,
                seq=seq,
                carrier=carried.carrier.value,
                tag=carried.tag,
                event_step=carried.step,
                wall_time=carried.wall_time or None,
            )
            yield self._profiles.decode(carried.payload, source)
