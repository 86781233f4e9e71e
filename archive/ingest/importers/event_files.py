"""Imports TensorBoard's event files: their scalars, hyperparameters and RunMetadata."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import IO

from google.protobuf.message import DecodeError

from archive.db.database import Connection
from archive.db.ids import content_digest
from archive.files.listing import InputFile
from archive.formats.detection import FileFormat
from archive.formats.errors import FormatError
from archive.formats.event_files.events import EventDecoder
from archive.formats.protobuf.messages import Event
from archive.formats.text import storable
from archive.formats.tfrecord.framing import Damage, Records, read_records
from archive.ingest.archived_files import archived_files
from archive.ingest.importer import Candidate, Importer
from archive.ingest.importers.summaries import loading
from archive.ingest.plan import Input, Plan, Provisional, file_id_of
from archive.ingest.problems import Problem, from_damage
from archive.ingest.registry import Claim, as_moment
from archive.ingest.seen_files import Hints, ScannedFile
from archive.ingest.writer import RunWriter, fingerprint


class EventFileImporter(Importer[None]):
    kind = FileFormat.EVENTS.value
    missed_by_pruning = "these scalars or profiles came, and lacks them"

    def recognise(self, candidate: Candidate) -> bool:
        return candidate.format is FileFormat.EVENTS

    def identify(self, files: Sequence[ScannedFile], plan: Plan) -> Iterator[Input[None]]:
        for scanned in files:
            if scanned.has_changed and not plan.awaits_host:
                with plan.failed.trying(scanned.file.path), scanned.file.open() as stream:
                    if item := _search(scanned, stream, plan):
                        yield item

    def load(self, inputs: Sequence[Input[None]], writer: RunWriter) -> None:
        for item in inputs:
            with writer.trying(item.path):
                loading.load_event_file(item, _split_of(item.scanned), writer)

    def has_more(self, item: Input[None], writer: RunWriter) -> bool:
        return loading.has_more(item, writer)

    def why_no_data(self, count: int, is_given_file: bool) -> str:
        subject = "its event file holds" if count == 1 else f"its {count:,} event files hold"
        return (
            f"{'it holds' if is_given_file else subject} no RunMetadata, and scalars, images and"
            " other summaries are not archived; `tfarchive record` captures what is"
        )


def _search(scanned: ScannedFile, stream: IO[bytes], plan: Plan) -> Input[None] | None:
    """Identifies the file by its first RunMetadata. Without one, it notes how far it looked."""
    file, searched = scanned.file, scanned.hints.searched_bytes or 0
    if searched > file.size or fingerprint(stream, searched) != scanned.hints.fingerprint:
        searched = 0
    problems: list[Problem] = []
    decoder = EventDecoder()
    for piece in read_records(stream, searched, file.size):
        if isinstance(piece, Damage):
            problems.append(from_damage(file.path, piece))
            continue
        for payload in piece.payloads:
            with suppress(FormatError):
                if carried := decoder.decode(payload):
                    time = carried[0].wall_time
                    return _claim(scanned, stream, payload, time, bool(problems), plan)
        if not problems:
            searched = piece.end
    # What the damage destroyed may have been RunMetadata.
    plan.failed.add(file.path, None, problems)
    plan.passed_over.append(replace(scanned, hints=Hints(searched, fingerprint(stream, searched))))
    return None


def _claim(
    scanned: ScannedFile,
    stream: IO[bytes],
    profile: bytes,
    time: float,
    follows_damage: bool,
    plan: Plan,
) -> Input[None]:
    """Finds the run of a file whose first RunMetadata is `profile`, written at `time`."""
    pieces = read_records(stream, 0, scanned.file.size)
    first = next(piece for piece in pieces if isinstance(piece, Records)).payloads[0]
    # The first record holds little but a time in whole seconds, which a sweep's jobs share.
    identity = content_digest(EventFileImporter.kind, first, profile)
    recorded_at = time if as_moment(time) else None
    host_run, provisional = plan.host_at(recorded_at), None
    started_at = (_time_of(first) or recorded_at) if host_run is None else None
    if earlier := _earlier_identity(plan.connection, scanned.file, identity):
        archived = archived_files(plan.connection, earlier.run_id)
        own = (each for each in archived if each.file_id == file_id_of(earlier.identity))
        if any(each.is_mended_in(scanned.file) for each in own):
            host_run, provisional = earlier.run_id, earlier
        elif follows_damage and not plan.registry.look_up([identity]):
            identity = earlier.identity  # It has become worse, and is no new run for that.
    claim = Claim([identity], scanned.folder, started_at, host_run=host_run)
    [run_id] = plan.registry.claim(claim)
    return Input(replace(scanned, hints=Hints()), run_id, identity, None, provisional)


def _earlier_identity(
    connection: Connection, file: InputFile, identity: bytes
) -> Provisional | None:
    """The run and identity last read at this path, if the identity was another."""
    row = connection.execute(
        "SELECT run_id, file_id FROM files WHERE kind = %s AND path = %s"
        " AND byte_offset <= %s ORDER BY run_id DESC",
        [EventFileImporter.kind, storable(file.path), file.size],
    ).fetchone()
    if row is None or row[1] == file_id_of(identity):
        return None
    run_id, file_id = row
    known = connection.execute("SELECT identity FROM run_identities WHERE run_id = %s", [run_id])
    return next((Provisional(run_id, e) for (e,) in known if file_id_of(e) == file_id), None)


def _time_of(payload: bytes) -> float | None:
    try:
        return float(Event.FromString(payload).wall_time)
    except DecodeError:
        return None


def _split_of(scanned: ScannedFile) -> str | None:
    name = scanned.folder.rpartition("/")[2]
    return name if name in ("train", "validation") or name.startswith("eval") else None
