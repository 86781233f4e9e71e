"""TFRecord framing, as dumps and event files use it.

A record is its length (8 bytes), the length's checksum (4), the payload, and its checksum (4).
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import IO

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from archive.formats.limits import MAX_RECORD_BYTES

HEADER_BYTES = 12
FRAME_BYTES = 16

# Small enough that the server digests one block's rows while the next block is decoded.
BLOCK_BYTES = 1 << 20

_MASK_DELTA = 0xA282EAD8
_HEADER = struct.Struct("<QI")


class DamageKind(StrEnum):
    BAD_PAYLOAD = "bad_payload_checksum"
    BAD_LENGTH = "bad_length_checksum"
    TOO_LARGE = "record_too_large"


@dataclass(frozen=True, slots=True)
class Records:
    """Consecutive intact records."""

    payloads: list[bytes]
    offsets: NDArray[np.int64]
    end: int


@dataclass(frozen=True, slots=True)
class Damage:
    """Bytes that hold no intact record. Reading goes on from `end`."""

    kind: DamageKind
    start: int
    end: int
    is_one_record: bool


def masked_crc(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


def first_record(head: bytes) -> bytes | None:
    """The payload that `head` starts with, if it is whole and intact."""
    length = _checked_length(head[:HEADER_BYTES])
    if length is None or len(head) < length + FRAME_BYTES:
        return None
    return head[HEADER_BYTES:][:length] if _is_intact(head[HEADER_BYTES:][: length + 4]) else None


def read_records(
    stream: IO[bytes], start: int, size: int, block_bytes: int = BLOCK_BYTES
) -> Iterator[Records | Damage]:
    """Reads from the record boundary `start` up to `size`, verifying every checksum.

    It stops short of an unfinished last record, which is no damage: call again from the last
    `end` when the file has grown.
    """
    lengths: dict[bytes, int] = {}
    wanted = block_bytes
    while size - start >= HEADER_BYTES:
        block = _read(stream, start, min(max(wanted, HEADER_BYTES), size - start))
        if payloads := _split(block, lengths):
            for piece in _verified(block, payloads, start):
                yield piece
                start = piece.end
            wanted = block_bytes
            continue
        if len(block) < HEADER_BYTES:
            return  # The file shrank under us, which the next scan reports.
        length = _checked_length(block[:HEADER_BYTES])
        if length is None:
            damage = _skip_damage(stream, start, size)
        elif length > MAX_RECORD_BYTES:
            end = min(start + length + FRAME_BYTES, size)
            damage = Damage(DamageKind.TOO_LARGE, start, end, is_one_record=True)
        elif start + length + FRAME_BYTES > size or wanted == length + FRAME_BYTES:
            return
        else:
            wanted = length + FRAME_BYTES
            continue
        yield damage
        start = damage.end


def _read(stream: IO[bytes], offset: int, count: int) -> bytes:
    stream.seek(offset)
    return stream.read(count)


def _checked_length(header: bytes) -> int | None:
    if len(header) < HEADER_BYTES:
        return None
    length, checksum = _HEADER.unpack(header)
    return int(length) if masked_crc(header[:8]) == checksum else None


def _is_intact(payload_and_checksum: bytes) -> bool:
    checksum = int.from_bytes(payload_and_checksum[-4:], "little")
    return len(payload_and_checksum) >= 4 and masked_crc(payload_and_checksum[:-4]) == checksum


def _split(block: bytes, lengths: dict[bytes, int]) -> list[bytes]:
    """The payloads of the whole records at the start of `block`.

    Few lengths occur in a file, so `lengths` remembers the headers that have been verified.
    """
    if len(lengths) > 10_000:
        lengths.clear()
    payloads: list[bytes] = []
    position, last_end = 0, len(block) - 4
    while True:
        start = position + HEADER_BYTES
        try:
            end = start + lengths[block[position:start]]
        except KeyError:
            length = _checked_length(block[position:start])
            if length is None:
                return payloads
            lengths[block[position:start]] = length
            end = start + length
        if end > last_end:
            return payloads
        payloads.append(block[start:end])
        position = end + 4


def _verified(block: bytes, payloads: list[bytes], start: int) -> Iterator[Records | Damage]:
    count = len(payloads)
    bounds = np.zeros(count + 1, np.int64)
    np.cumsum(np.fromiter(map(len, payloads), np.int64, count) + FRAME_BYTES, out=bounds[1:])
    words = np.ndarray((len(block) - 3,), "<u4", block, strides=(1,))
    crcs = np.fromiter(map(google_crc32c.value, payloads), np.uint32, count)
    is_bad = (crcs >> 15 | crcs << 17) + np.uint32(_MASK_DELTA) != words[bounds[1:] - 4]
    bounds += start
    first = 0
    for stop in [*np.flatnonzero(is_bad).tolist(), count]:
        if first < stop:
            yield Records(payloads[first:stop], bounds[first:stop], int(bounds[stop]))
        if stop < count:
            yield Damage(DamageKind.BAD_PAYLOAD, int(bounds[stop]), int(bounds[stop + 1]), True)
        first = stop + 1


def _skip_damage(stream: IO[bytes], start: int, size: int) -> Damage:
    end = _next_header(stream, start + 1, size)
    # Where only the header was hit, the payload still proves that it was a single record.
    is_one_record = FRAME_BYTES <= end - start <= MAX_RECORD_BYTES and _is_intact(
        _read(stream, start + HEADER_BYTES, end - start - HEADER_BYTES)
    )
    return Damage(DamageKind.BAD_LENGTH, start, end, is_one_record)


def _next_header(stream: IO[bytes], start: int, size: int) -> int:
    """The first offset from `start` at which a header holds.

    Without one, the last bytes are left unread, since a header may yet begin in them.
    """
    window = 4096
    while size - start >= HEADER_BYTES:
        block = _read(stream, start, min(window, size - start))
        count = len(block) - HEADER_BYTES + 1
        if count < 1:
            break
        lengths = np.ndarray((count,), "<u8", block, strides=(1,))
        checksums = np.ndarray((count,), "<u4", block, offset=8, strides=(1,))
        plausible = (lengths <= MAX_RECORD_BYTES) & (checksums != 0)
        for index in np.flatnonzero(plausible).tolist():
            if _checked_length(block[index : index + HEADER_BYTES]) is not None:
                return int(start + index)
        start += count
        window = min(window * 4, BLOCK_BYTES)
    return start
