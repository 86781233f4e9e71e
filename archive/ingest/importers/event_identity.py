"""Identifies an event file by its first records, which stay as they are while it grows."""

from contextlib import suppress
from dataclasses import replace
from typing import IO

from archive.db.ids import content_digest
from archive.formats.detection import FileFormat
from archive.formats.errors import FormatError
from archive.formats.event_files.events import EventDecoder
from archive.formats.event_files.outline import Outline, read_outline
from archive.formats.text import storable
from archive.formats.tfrecord.framing import Records, read_records
from archive.ingest.archived_files import archived_files
from archive.ingest.log_folders import writer_of
from archive.ingest.parts import Part, Role
from archive.ingest.plan import EarlierSelf, Input, Plan, file_id_of
from archive.ingest.problems import from_damage
from archive.ingest.seen_files import Hints, ScannedFile

_KIND = FileFormat.EVENTS.value
# The key of Event.tagged_run_metadata, and how far the time and the step can push it.
_TAGGED_KEY, _KEY_WITHIN = 0x42, 21

_MAY_BE_LEGACY = """
    SELECT FROM run_identities WHERE is_legacy AND (role IS NULL OR role IN ('training', 'notes'))
    LIMIT 1
"""


def identify_event_file(scanned: ScannedFile, stream: IO[bytes], plan: Plan) -> Input[None] | None:
    """Passes the file over while it holds nothing but a header, or the description of a sweep."""
    file = scanned.file
    outline = read_outline(stream, file.size)
    if outline.first_record is None or outline.first_data is None:
        plan.failed.add(file.path, None, [from_damage(file.path, e) for e in outline.damage])
        plan.passed_over.append(replace(scanned, hints=Hints(searched_bytes=file.size)))
        return None
    # The header holds little but a time in whole seconds, which a sweep's jobs share.
    identity = content_digest(_KIND, outline.first_record, outline.first_data)
    is_known, replaces = bool(plan.look_up([identity])), None
    if not is_known and (legacy := _legacy_identity(outline.first_record, stream, file.size, plan)):
        identity, is_known = legacy, True
    for earlier in (each for each in plan.stored_at(scanned)[:1] if each.identity != identity):
        file_id = file_id_of(earlier.identity)
        for old in archived_files(plan.connection, earlier.run_id or 0):
            if old.file_id == file_id and old.is_mended_in(file):
                replaces = EarlierSelf(earlier.identity, file_id)
            elif old.file_id == file_id and outline.damage and not is_known:
                identity = earlier.identity  # It has become worse, and is no new run for that.
    part = _part(identity, outline, storable(file.name))
    return Input(replace(scanned, hints=Hints()), part, None, replaces)


def _part(identity: bytes, outline: Outline, name: str) -> Part:
    return Part(
        identity,
        Role.TRAINING if outline.is_training else Role.NOTES,
        started_at=outline.started_at,
        ended_at=outline.ended_at,
        opened_at=outline.opened_at,
        first_step=outline.first_step,
        step_gap=outline.step_gap,
        pause=outline.pause,
        is_closed=outline.is_closed,
        link=writer_of(name),
    )


def _legacy_identity(first: bytes, stream: IO[bytes], size: int, plan: Plan) -> bytes | None:
    """What release 0.1 archived the file as, if it did. It went by the first RunMetadata."""
    if not plan.connection.execute(_MAY_BE_LEGACY).rowcount:
        return None
    decoder = EventDecoder()
    for piece in read_records(stream, 0, size):
        for payload in piece.payloads if isinstance(piece, Records) else ():
            if _TAGGED_KEY in payload[:_KEY_WITHIN] or b"_run_metadata" in payload:
                with suppress(FormatError):
                    if decoder.decode(payload):
                        identity = content_digest(_KIND, first, payload)
                        return identity if plan.look_up([identity]) else None
    return None
