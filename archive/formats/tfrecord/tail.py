"""Reads the end of a file of records, without reading the rest."""

from collections import deque
from typing import IO

from archive.formats.tfrecord.framing import Records, read_records

_FIRST_WINDOW_BYTES = 1 << 14


def last_records(stream: IO[bytes], size: int, count: int) -> list[bytes]:
    """Gives up to `count` of the last intact records, and at least one if the file has any."""
    last: deque[bytes] = deque(maxlen=count)
    start, window = size, _FIRST_WINDOW_BYTES
    while start and not last:
        start, window = max(size - window, 0), window * 16
        # A start inside a record reads as damage, after which the next record is found.
        for piece in read_records(stream, start, size):
            if isinstance(piece, Records):
                last.extend(piece.payloads[-count:])
    return list(last)
