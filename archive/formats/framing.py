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

# Blocks start small, so that neither a glance at a file nor dense damage costs whole blocks.
_FIRST_BLOCK_BYTES = 1 << 14

# Each block has a fixed cost downstream, so large records get larger blocks to share it.
_FEW_RECORDS = 1000
_SPARSE_FACTOR = 8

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
    wanted = min(block_bytes, _FIRST_BLOCK_BYTES)
    while size - start >= HEADER_BYTES:
        asked = min(max(wanted, HEADER_BYTES), size - start)
        block = _read(stream, start, asked)
        if records := _intact_records(block, _split(block, lengths), start):
            yield records
            is_sparse = len(records.payloads) < _FEW_RECORDS
            most = block_bytes * _SPARSE_FACTOR if is_sparse else block_bytes
            start, wanted = records.end, min(wanted * 4, most)
            continue
        length = _checked_length(block[:HEADER_BYTES])
        is_cut = length is not None and len(block) < length + FRAME_BYTES
        if len(block) < asked:
            return  # The file shrank under us, which the next scan reports.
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


def _intact_records(block: bytes, payloads: list[bytes], start: int) -> Records | None:
    """Those before the first whose payload fails its checksum."""
    count = len(payloads)
    if not count:
        return None
    bounds = np.zeros(count + 1, np.int64)
    np.cumsum(np.fromiter(map(len, payloads), np.int64, count) + FRAME_BYTES, out=bounds[1:])
    words = np.ndarray((len(block) - 3,), "<u4", block, strides=(1,))
    crcs = np.fromiter(map(google_crc32c.value, payloads), np.uint32, count)
    is_bad = (crcs >> 15 | crcs << 17) + np.uint32(_MASK_DELTA) != words[bounds[1:] - 4]
    if is_bad.any():
        count = int(is_bad.argmax())
    bounds += start
    return Records(payloads[:count], bounds[:count], int(bounds[count])) if count else None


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
        lengths = np.ndarray((count,), "<u8", block, strides=(1,))
        checksums = np.ndarray((count,), "<u4", block, offset=8, strides=(1,))
        plausible = (lengths <= MAX_RECORD_BYTES) & (checksums != 0)
        for index in np.flatnonzero(plausible).tolist():
            if _checked_length(block[index : index + HEADER_BYTES]) is not None:
                return int(start + index)
        start += count
        window = min(window * 4, BLOCK_BYTES)
