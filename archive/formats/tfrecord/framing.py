"""TFRecord framing, as dumps and event files use it.

A record is its length (8 bytes), the length's checksum (4), the payload, and its checksum (4).
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from typing import IO

import numpy as np
from numpy.typing import NDArray

from archive.formats.limits import MAX_RECORD_BYTES
from archive.formats.tfrecord.checksums import (
    CHECKSUM_BYTES,
    are_all_intact,
    count_intact,
    masked_crc,
)
from archive.formats.tfrecord.payloads import Payloads, at_every_offset

HEADER_BYTES = 12
FRAME_BYTES = HEADER_BYTES + CHECKSUM_BYTES

# Small enough that the server digests one block's rows while the next block is decoded.
BLOCK_BYTES = 1 << 20

# Blocks start small, so that neither a glance at a file nor dense damage costs whole blocks.
_FIRST_BLOCK_BYTES = 1 << 14

# Each block has a fixed cost downstream, so large records get larger blocks to share it.
_RECORDS_PER_BLOCK = 5000
_MOST_BLOCK_GROWTH = 8
# Records larger than this are found sooner one by one.
_SPARSE_RECORD_BYTES = 1 << 10

_HEADER = struct.Struct("<QI")


class DamageKind(StrEnum):
    BAD_PAYLOAD = "bad_payload_checksum"
    BAD_LENGTH = "bad_length_checksum"
    TOO_LARGE = "record_too_large"


@dataclass(frozen=True, slots=True)
class Records:
    """Consecutive intact records."""

    payloads: Payloads
    offsets: NDArray[np.int64]
    end: int

    def split(self, count: int) -> tuple["Records", "Records"]:
        first = Records(self.payloads[:count], self.offsets[:count], int(self.offsets[count]))
        return first, Records(self.payloads[count:], self.offsets[count:], self.end)


@dataclass(frozen=True, slots=True)
class Damage:
    """Bytes that hold no intact record.

    `end` is None when no record follows yet. Then call again from `start` if the file grows.
    """

    kind: DamageKind
    start: int
    end: int | None
    is_one_record: bool

    @property
    def stretch_bytes(self) -> int | None:
        """Its length, unless it is a single record or no record follows it."""
        return None if self.end is None or self.is_one_record else self.end - self.start


def first_record(head: bytes) -> bytes | None:
    """Gives the payload that `head` starts with, if it is whole and intact."""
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
    wanted, is_sparse = min(block_bytes, _FIRST_BLOCK_BYTES), True
    while size - start >= HEADER_BYTES:
        asked = min(max(wanted, HEADER_BYTES), size - start)
        block = _read(stream, start, asked)
        if payloads := (not is_sparse and split_in_bulk(block)) or split_one_by_one(block):
            end = start + int(payloads.ends[-1]) + CHECKSUM_BYTES
            yield Records(payloads, start + payloads.starts - HEADER_BYTES, end)
            record_bytes = (end - start) // len(payloads)
            is_sparse = record_bytes > _SPARSE_RECORD_BYTES
            enough = max(record_bytes * _RECORDS_PER_BLOCK, block_bytes)
            start, wanted = end, min(wanted * 4, enough, block_bytes * _MOST_BLOCK_GROWTH)
            continue
        length = _checked_length(block[:HEADER_BYTES])
        is_cut = length is not None and len(block) < length + FRAME_BYTES
        if len(block) < asked:
            raise OSError(f"it ends at {start + len(block):,} bytes, but had {size:,} a moment ago")
        if length is not None and is_cut and length <= MAX_RECORD_BYTES:
            if start + length + FRAME_BYTES > size:
                return
            wanted = length + FRAME_BYTES
            continue
        damage = _measure_damage(stream, start, length, size)
        yield damage
        if damage.end is None:
            return
        start, wanted = damage.end, min(block_bytes, _FIRST_BLOCK_BYTES)


def _read(stream: IO[bytes], offset: int, count: int) -> bytes:
    stream.seek(offset)
    return stream.read(count)


def _checked_length(header: bytes) -> int | None:
    if len(header) < HEADER_BYTES:
        return None
    length, checksum = _HEADER.unpack(header)
    return int(length) if _checksum_of_length(length) == checksum else None


@lru_cache(maxsize=4096)
def _checksum_of_length(length: int) -> int:
    return masked_crc(length.to_bytes(8, "little"))


def _is_intact(payload_and_checksum: bytes) -> bool:
    checksum = int.from_bytes(payload_and_checksum[-4:], "little")
    return len(payload_and_checksum) >= 4 and masked_crc(payload_and_checksum[:-4]) == checksum


def split_one_by_one(block: bytes) -> Payloads:
    """Finds the payloads of the whole and intact records at the start of `block`."""
    bounds = [0]
    while (length := _checked_length(block[bounds[-1] : bounds[-1] + HEADER_BYTES])) is not None:
        if bounds[-1] + length + FRAME_BYTES > len(block):
            break
        bounds.append(bounds[-1] + length + FRAME_BYTES)
    edges = np.array(bounds)
    payloads = Payloads(block, edges[:-1] + HEADER_BYTES, edges[1:] - CHECKSUM_BYTES)
    return payloads[: count_intact(payloads)]


def split_in_bulk(block: bytes) -> Payloads | None:
    """Splits a block with no step for each record; None if it does not lend itself to that.

    Events all begin with the same byte, the tag of their time. So a sound header before that byte
    marks a record, provided that the record before it ends there.
    """
    if len(block) <= FRAME_BYTES:
        return None
    octets = np.frombuffer(block, np.uint8, offset=HEADER_BYTES)
    headers = np.flatnonzero(octets == octets[0])
    lengths = at_every_offset(block, "<i8")[headers]
    fits = (lengths >= 0) & (lengths <= len(block) - FRAME_BYTES - headers)
    headers, lengths = headers[fits], lengths[fits]
    distinct, inverse = np.unique(lengths, return_inverse=True)
    checksums = np.fromiter(map(_checksum_of_length, distinct.tolist()), np.uint32, len(distinct))
    is_sound = at_every_offset(block, "<u4")[headers + 8] == checksums[inverse]
    headers, lengths = headers[is_sound], lengths[is_sound]
    bounds = np.concatenate([[0], headers + lengths + FRAME_BYTES])
    count = int(np.append(headers != bounds[:-1], True).argmax())
    if bounds[count] < len(block) // 2:
        return None
    payloads = Payloads(block, headers + HEADER_BYTES, bounds[1:] - CHECKSUM_BYTES)[:count]
    return payloads if are_all_intact(payloads, HEADER_BYTES) else None


def _measure_damage(stream: IO[bytes], start: int, length: int | None, size: int) -> Damage:
    if length is None:
        end = _next_header(stream, start + 1, size)
        # Where only the header was hit, the payload still proves that it was a single record.
        is_one_record = (
            end is not None
            and FRAME_BYTES <= end - start <= MAX_RECORD_BYTES
            and _is_intact(_read(stream, start + HEADER_BYTES, end - start - HEADER_BYTES))
        )
        return Damage(DamageKind.BAD_LENGTH, start, end, is_one_record)
    kind = DamageKind.TOO_LARGE if length > MAX_RECORD_BYTES else DamageKind.BAD_PAYLOAD
    end = start + length + FRAME_BYTES
    if end <= size and _checked_length(_read(stream, end, HEADER_BYTES)) is not None:
        return Damage(kind, start, end, is_one_record=True)
    # Bytes may have gone missing, in which case the next record starts inside this one.
    return Damage(kind, start, _next_header(stream, start + HEADER_BYTES, size), False)


def _next_header(stream: IO[bytes], start: int, size: int) -> int | None:
    window = _FIRST_BLOCK_BYTES
    while True:
        block = _read(stream, start, max(min(window, size - start), 0))
        count = len(block) - HEADER_BYTES + 1
        if count < 1:
            return None
        lengths = at_every_offset(block, "<u8")[:count]
        checksums = at_every_offset(block, "<u4")[8:]
        plausible = (lengths <= MAX_RECORD_BYTES) & (checksums != 0)
        for index in np.flatnonzero(plausible).tolist():
            if _checked_length(block[index : index + HEADER_BYTES]) is not None:
                return int(start + index)
        start += count
        window = min(window * 4, BLOCK_BYTES)
