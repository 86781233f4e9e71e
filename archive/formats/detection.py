"""Tells apart, by their first bytes, the formats that could be mistaken for one another.

A new format with a signature of its own needs no entry here: its importer can look for that.
"""

import re
from enum import StrEnum

from archive.formats.captures.planes import looks_like_xspace
from archive.formats.endings import looks_like_ending
from archive.formats.event_files.events import EVENT_FILE_VERSION, looks_like_event_file
from archive.formats.limits import HEAD_BYTES
from archive.formats.run_metadata.bare import looks_like_run_metadata
from archive.formats.tfrecord.checksums import masked_crc
from archive.formats.tfrecord.framing import HEADER_BYTES, first_record

# The record that states an event file's version takes 40 to 90 bytes.
_VERSION_RECORD_BYTES = 128
# A record's header, the event's time, and the key and length of the version.
_VERSION_OFFSET = HEADER_BYTES + 9 + 2
# A length below 4 GiB and its checksum, then the key of an event's time.
_EVENT_HEADER = re.compile(rb"(?=(.{4}\0{4})(.{4})\x09)", re.DOTALL)


class FileFormat(StrEnum):
    EVENTS = "events"
    RUN_METADATA = "run_metadata"
    XSPACE = "xspace"
    ENDING = "ending"


def detect(head: bytes, size: int) -> FileFormat | None:
    """Finds the format of a file of `size` bytes from `head`, its first HEAD_BYTES.

    None for a dump's files, which only their suffix tells apart, and for any other neighbour.
    A file of a few bytes may not show what it is yet, so ask again when it has grown.
    """
    head = head[: min(size, HEAD_BYTES)]
    if (payload := first_record(head)) is not None:
        return FileFormat.EVENTS if looks_like_event_file(payload) else None
    if _is_event_file_without_intact_start(head):
        return FileFormat.EVENTS
    if looks_like_ending(head):
        return FileFormat.ENDING
    if looks_like_run_metadata(head, size):
        return FileFormat.RUN_METADATA
    if looks_like_xspace(head, size):
        return FileFormat.XSPACE
    return None


def _is_event_file_without_intact_start(head: bytes) -> bool:
    """The first record is damaged, unfinished or longer than the head."""
    if head.startswith(EVENT_FILE_VERSION, _VERSION_OFFSET) and b"\0" in head[:HEADER_BYTES]:
        return True
    # Only where a second record could begin, unless a crash has left zeros for the first block.
    reach = len(head) if head.startswith(bytes(HEADER_BYTES)) else _VERSION_RECORD_BYTES
    for header in _EVENT_HEADER.finditer(head, 0, reach):
        if masked_crc(header[1]) != int.from_bytes(header[2], "little"):
            continue
        if head.startswith(EVENT_FILE_VERSION, header.start() + _VERSION_OFFSET):
            return False  # A whole event file begins here, inside an archive.
        payload = head[header.start() + HEADER_BYTES :][: int.from_bytes(header[1], "little")]
        if looks_like_event_file(payload):
            return True
    return False
