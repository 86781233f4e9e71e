"""Event files: a run if they hold RunMetadata, and a neighbour if they do not."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import IO

from google.protobuf.message import DecodeError

from archive.formats.errors import FormatError
from archive.formats.events import EventDecoder
from archive.formats.framing import Damage, Records, read_records
from archive.formats.messages import Event
from archive.formats.text import storable
from archive.ingest.plan import Plan, Task
from archive.ingest.problems import Problem, from_damage
from archive.ingest.profiles import Profile, ProfileSource, ProfileWriter
from archive.ingest.registry import Claim, Registry, as_moment
from archive.ingest.scan import Found
from archive.ingest.writer import MAX_PENDING_ROWS, Batch, FileKey, RunWriter, fingerprint
from archive.store.ids import content_digest, content_id


def plan_event_files(registry: Registry, inputs: Iterable[Found], plan: Plan) -> None:
    for found in inputs:
        if not found.is_unchanged:
            with plan.trying(found), found.file.open() as stream:
                _plan_file(registry, found, stream, plan)


def _plan_file(registry: Registry, found: Found, stream: IO[bytes], plan: Plan) -> None:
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
                    _claim(registry, found, stream, payload, carried[0].wall_time, plan)
                    return
        if not problems:
            searched = piece.end
    # What the damage destroyed may have been RunMetadata.
    plan.problems[found.file.path] = (None, problems)
    both_ends = fingerprint(stream, searched)
    plan.idle.append(replace(found, searched_bytes=searched, fingerprint=both_ends))


def _claim(
    registry: Registry,
    found: Found,
    stream: IO[bytes],
    first_profile: bytes,
    recorded_at: float,
    plan: Plan,
) -> None:
    pieces = read_records(stream, 0, found.file.size)
    first = next(piece for piece in pieces if isinstance(piece, Records)).payloads[0]
    # The first record holds little but a time in whole seconds, which the jobs of a sweep share.
    identity = content_digest("events", first, first_profile)
    time = recorded_at if as_moment(recorded_at) else None
    host_run = plan.dump_before(time)
    started_at = None if host_run is not None else _time_of(first) or time
    [run_id] = registry.claim(Claim([identity], found.folder, started_at, host_run=host_run))
    key = FileKey(content_id("file", identity), "events")
    found = replace(found, searched_bytes=None, fingerprint=None)
    task = Task((found,), partial(_read_file, key, found), partial(_has_new_profiles, key))
    plan.tasks[run_id].append(task)


def _time_of(payload: bytes) -> float | None:
    try:
        return float(Event.FromString(payload).wall_time)
    except DecodeError:
        return None


def _read_file(key: FileKey, found: Found, writer: RunWriter) -> None:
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
